import t from 'tap';
import { errorMessage, ErrorLogger } from '../../src/runtime/log.ts';

t.test('a lasting fault is logged when it starts, changes and ends', async (t) => {
  const lines = [];
  const log = { warn: ({ err }, message) => lines.push(`${message}: ${err}`), info: (message) => lines.push(message) };
  const errorLog = new ErrorLogger(log, 'broken', 'mended');
  errorLog.clear();
  for (const cause of ['reset on port 40001', 'reset on port 40002', '403', '403', '500']) errorLog.report(cause);
  errorLog.clear();
  errorLog.clear();
  t.strictSame(lines, ['broken: reset on port 40001', 'broken: 403', 'broken: 500', 'mended']);
});

t.test('a failure to connect to several addresses names each', async (t) => {
  t.equal(
    errorMessage(new AggregateError([new Error('refused ::1'), new Error('refused 127.0.0.1')])),
    'refused ::1; refused 127.0.0.1',
  );
});
