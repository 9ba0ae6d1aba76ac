import { parseAllDocuments, type ScalarTag } from 'yaml';

const scalar = (type: string, test: RegExp, resolve: ScalarTag['resolve']): ScalarTag => ({
  tag: `tag:yaml.org,2002:${type}`,
  default: true,
  test,
  resolve,
});

/** What Kubernetes takes from YAML 1.1. The library's own 1.1 schema would also turn dates and `1:30` into values. */
const KUBERNETES_SCALARS = [
  scalar('bool', /^(?:[Yy]|[Yy]es|YES|[Oo]n|ON)$/, () => true),
  scalar('bool', /^(?:[Nn]|[Nn]o|NO|[Oo]ff|OFF)$/, () => false),
  scalar('int', /^0[0-7]+$/, (digits) => parseInt(digits, 8)),
];

/** In place of the parser's own messages, which quote the line: it may hold a key. */
const CAUSES: Readonly<Record<string, string>> = {
  BAD_INDENT: 'wrong indentation, or a bracket that is not closed',
  TAB_AS_INDENT: 'a tab where spaces must indent',
  MISSING_CHAR: 'a missing quote, colon, comma, dash or space',
  BLOCK_AS_IMPLICIT_KEY: 'wrong indentation, or a value that needs quotes',
  MULTILINE_IMPLICIT_KEY: 'no colon and space after its key, or is the rest of a wrapped value',
  BAD_SCALAR_START: 'a value that needs quotes',
  BAD_DQ_ESCAPE: 'a backslash in double quotes: use single ones',
};

/**
 * The documents of a YAML or JSON text, as Kubernetes' programs read them: the last of a repeated key wins, and empty
 * documents, such as a closing `---` leaves, don't count. Throws on reaching one that is broken.
 */
export function* yamlDocuments(text: string, source: string): Generator<unknown, void> {
  const documents = parseAllDocuments(text.replace(/\r\n?/g, '\n'), {
    customTags: (tags) => [...KUBERNETES_SCALARS, ...tags],
    merge: true,
    uniqueKeys: false,
    logLevel: 'error',
  });
  const broken = (cause: string) => new Error(`${source} is not valid YAML or JSON: ${cause}`);
  for (const document of documents) {
    const [error] = document.errors;
    if (error) throw broken(`line ${error.linePos?.[0].line} has ${CAUSES[error.code] ?? 'something unexpected'}`);
    let value: unknown;
    try {
      value = document.toJS();
    } catch {
      throw broken('an alias (*NAME) has no anchor, is used too often, or merges what is not a map');
    }
    if (value !== null) yield value;
  }
}
