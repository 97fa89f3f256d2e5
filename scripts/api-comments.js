// Finds the declarations for which an editor would show no doc comment.
import ts from 'typescript';

const isHidden = (node) =>
  (node.name && ts.isPrivateIdentifier(node.name)) ||
  node.modifiers?.some(({ kind }) => kind === ts.SyntaxKind.PrivateKeyword);

const needsComment = (node) =>
  ts.isConstructorDeclaration(node) ||
  (node.name &&
    !ts.isParameter(node) &&
    !ts.isTypeParameterDeclaration(node) &&
    !ts.isNamedTupleMember(node));

/** Each overload has its own comment. A member with none has that of the member that it overrides or implements. */
function hasComment(node, checker) {
  const documented =
    ts.isFunctionLike(node) && !ts.isAccessor(node)
      ? checker.getSignatureFromDeclaration(node)
      : checker.getSymbolAtLocation(node.name);
  return documented.getDocumentationComment(checker).length > 0;
}

/** Names them as in `Stream.readTensor.into`. `node` is from a declaration file, and `owners` are the names around it. */
export function uncommentedIn(node, checker, owners = []) {
  if (isHidden(node) || ts.isComputedPropertyName(node)) return [];
  const path = needsComment(node) ? [...owners, node.name?.getText() ?? 'constructor'] : owners;
  const found = path === owners || hasComment(node, checker) ? [] : [path.join('.')];
  ts.forEachChild(node, (child) => {
    // What a conditional type tests for is a pattern, whose members nobody meets.
    if (child !== node.extendsType) found.push(...uncommentedIn(child, checker, path));
  });
  return found;
}
