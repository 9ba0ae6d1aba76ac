import t from 'tap';
import { optional, parseFlags, toggle } from '../../src/commands/flags/parse.ts';
import { text } from '../../src/commands/flags/value-types.ts';
import { serve } from '../../src/commands/serve/command.ts';

const flags = {
  output: { ...optional(text('FORMAT'), ''), short: 'o' },
  watch: { ...toggle(false, ''), short: 'w' },
  'secure-port': optional(text('PORT'), ''),
};
const parse = (line: string) => parseFlags(flags, line.split(' '));

t.test("short flags and underscores are taken as Kubernetes' programs take them", async (t) => {
  for (const line of ['-w -o json', '-w -o=json', '-w=true -ojson', '-wo json', '-wo=json', '--watch --output json'])
    t.strictSame(
      parse(line),
      { values: { watch: true, output: 'json', 'secure-port': undefined }, operands: [], problems: [] },
      line,
    );
  t.equal(parse('-w=false').values.watch, false);
  t.equal(parse('--secure_port=1').values['secure-port'], '1');
  t.strictSame(parse('a - -- -w').operands, ['a', '-', '-w']);
});

t.test('one wrong flag is one mistake', async (t) => {
  t.strictSame(parse('-secure-port=1').problems, ['unknown flag -secure-port: write --secure-port']);
  t.strictSame(parse('-o --watch').problems, ['--output needs a value']);
  t.hasStrict(parse('-v 6 crd/x'), { problems: ['unknown flag -v'], operands: ['crd/x'] });
  t.strictSame(parse('--typo crd/x').operands, ['crd/x']);
});

t.test("serve points from the apiserver's log flags to its own", async (t) => {
  const errors = t.capture(console, 'error');
  async function mistakesIn(...args: string[]) {
    t.equal(await serve.execute(args, new AbortController().signal), 2);
    return errors().map((call) => call.args[0]);
  }
  const usual = await mistakesIn();
  const added = async (line: string) => (await mistakesIn(...line.split(' '))).filter((each) => !usual.includes(each));
  for (const line of ['-v=2', '-v 2', '-v2', '--v=2', '--v 2', '--vmodule=httplog=3'])
    t.match(await added(line), { length: 1, 0: /unknown flag --?v\w*: use --log-level/ }, line);
  t.strictSame(await added('--etcd-servers https://127.0.0.1:2379'), ['uvip serve: unknown flag --etcd-servers']);
});
