import { Writable } from 'node:stream';
import t from 'tap';
import { errorMessage, ErrorLogger, LogOutput } from '../../src/runtime/log.ts';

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

t.test('lines that a stalled reader has no room for are dropped and counted', async (t) => {
  const stalled = new Writable({ write() {} });
  const output = new LogOutput(stalled);
  for (let i = 0; i < 3000; i++) output.write('x'.repeat(1024));
  t.same([stalled.writableLength / 1024, output.droppedLines], [1025, 1975]);
});
