const TOKEN = /"[^"\\]*(?:\\[^][^"\\]*)*"?|[[\]{}]|[^\s,"[\]{}]+/g;

/**
 * The text of each JSON value in a run of them, or in one array. They stay text, since JSON.parse would round long
 * integers. Whoever reads each one finds what is wrong with it.
 */
export function jsonValuesIn(json: string): string[] {
  const text = /^\[([^]*)\]$/.exec(json.trim())?.[1] ?? json;
  const values: string[] = [];
  let [start, depth] = [0, 0];
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === 0) start = index;
    if (token === '{' || token === '[') depth++;
    else if (depth > 0 && (token === '}' || token === ']')) depth--;
    if (depth === 0) values.push(text.slice(start, index + token.length));
  }
  return depth > 0 ? [...values, text.slice(start)] : values;
}
