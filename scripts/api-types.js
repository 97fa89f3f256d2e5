// The types that a user can reach, read from the built declarations, with no comments and no private members.
import { join } from 'node:path';
import ts from 'typescript';
import { uncommentedIn } from './api-comments.js';

const isPrivate = (node) =>
  (node.name && ts.isPrivateIdentifier(node.name)) ||
  (!ts.isConstructorDeclaration(node) &&
    node.modifiers?.some(({ kind }) => kind === ts.SyntaxKind.PrivateKeyword));

/** The statement that declares `node`, if that is at the top of its file. */
function statementOf(node) {
  const statement = ts.isVariableDeclaration(node) ? node.parent.parent : node;
  return statement.parent && ts.isSourceFile(statement.parent) ? statement : undefined;
}

const printer = ts.createPrinter({ removeComments: true });

/** Leaves out what a user cannot see: where a type is imported from, and how its file exports it. */
function print(statement) {
  return printer
    .printNode(ts.EmitHint.Unspecified, statement, statement.getSourceFile())
    .replace(/^(export )?(declare )?/, '')
    .replaceAll(/^ *(#private;|private (?!constructor).*)\n/gm, '')
    .replaceAll(/import\(["']\.[^)]*\)\./g, '');
}

const byText = (a, b) => (a < b ? -1 : Number(a > b));

/**
 * `files` maps each entry's name to its declaration file, below `folder`. `text` lists each entry's exports, then
 * their declarations, then the declarations that those refer to and no entry exports. `uncommented` names
 * whatever among those has no doc comment.
 */
export function describeTypes(folder, files) {
  const paths = new Map([...files].map(([entry, file]) => [entry, join(folder, file)]));
  const program = ts.createProgram([...paths.values()], {
    module: ts.ModuleKind.NodeNext,
    types: [],
    noLib: true,
  });
  const checker = program.getTypeChecker();
  const resolved = (symbol) =>
    symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
  const statementsOf = (symbol) =>
    (symbol.declarations ?? [])
      .map(statementOf)
      .filter(
        (statement) => statement && !program.isSourceFileFromExternalLibrary(statement.getSourceFile()),
      );

  const exported = new Set();
  const lists = [...paths].map(([entry, path]) => {
    const names = checker
      .getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(path)))
      .map((alias) => {
        const symbol = resolved(alias);
        if (statementsOf(symbol).length === 0)
          throw new Error(`${entry} exports ${alias.name}, which has no declaration`);
        exported.add(symbol);
        const typeOnly =
          !(symbol.flags & ts.SymbolFlags.Value) ||
          alias.declarations.some(ts.isTypeOnlyImportOrExportDeclaration);
        return `${typeOnly ? 'type ' : ''}${alias.name}${alias.name === symbol.name ? '' : ` = ${symbol.name}`}`;
      });
    return `## Exports of ${entry}\n\n${names.sort().join('\n')}`;
  });

  const reached = new Set(exported);
  const follow = (node) => {
    if (isPrivate(node)) return;
    const symbol = ts.isIdentifier(node) && checker.getSymbolAtLocation(node);
    if (symbol && statementsOf(resolved(symbol)).length > 0) reached.add(resolved(symbol));
    ts.forEachChild(node, follow);
  };
  // A Set's iterator also visits what is added on the way.
  for (const symbol of reached) statementsOf(symbol).forEach(follow);

  const declarations = (symbols) =>
    symbols
      .map((symbol) => [symbol.name, statementsOf(symbol).map(print).join('\n')])
      .sort(([a, aText], [b, bText]) => byText(a, b) || byText(aText, bText))
      .map(([, text]) => text);
  const text = [
    ...lists,
    '## Declarations',
    ...declarations([...exported]),
    '## Declarations that those refer to, and no entry exports',
    ...declarations([...reached].filter((symbol) => !exported.has(symbol))),
  ].join('\n\n');
  const uncommented = [...reached].flatMap(statementsOf).flatMap((node) => uncommentedIn(node, checker));
  return { text, uncommented };
}
