// Picks out of a sanitizer's log what must fail a run.
//
// Node is not built with ThreadSanitizer, which therefore sees its calls to libc but not its atomics, and reports
// races that are not there. A suppression cannot tell those from ours: it matches any frame of a stack, and our code
// is called by Node and calls it. So a warning is judged by whose code made the accesses.
import { execFileSync } from 'node:child_process';
import { basename } from 'node:path';

/** Our addons, the double of the CUDA driver, and the core's tests. */
const OUR_MODULE = /^(tensorwire\.node|cuda_neighbour\.node|libcuda\.so\.1|core_test)$/;
/** These act on behalf of whoever called them. */
const RUNTIME_MODULE = /^lib(tsan|c|stdc\+\+)\.so/;
/** Stacks that say where a thread, a mutex, a descriptor or memory came from, and not what went wrong. */
const BACKGROUND = /^ {2}(Location is|Thread T\d+ .*created|Mutex M\d+ .*created|As if synchronized)/;

const FRAME = /^ +#\d+ \((.+)\+(0x[\da-f]+)\)$/gm;
const WARNING = /^={18}\nWARNING: ThreadSanitizer: [^]*?^={18}\n/gm;
const WARNING_COUNT = /^ThreadSanitizer: reported \d+ warnings\n/gm;
/** Some tests ask for more memory than there is. */
const REFUSED_ALLOCATION = /^==\d+==WARNING: \w+ failed to allocate .*\n/gm;

function isOurs(stack) {
  const modules = [...stack.matchAll(FRAME)].map(([, path]) => basename(path));
  return OUR_MODULE.test(modules.find((name) => !RUNTIME_MODULE.test(name)) ?? '');
}

function involvesUs(warning) {
  const stacks = warning.split('\n\n').filter((part) => part.includes(' #0 '));
  const accesses = stacks.filter((stack) => !BACKGROUND.test(stack));
  const opening = stacks.find((stack) => stack.includes('Location is file descriptor'));
  if (!opening) return accesses.some(isOurs);
  // The sanitizer sees neither libuv close a descriptor nor memfd_create take its number, so it thinks them one.
  // Where it has lost the earlier access's stack, that of the opening tells whose descriptor it was.
  return (accesses.length > 1 ? accesses : [...accesses, opening]).every(isOurs);
}

/** Each warning that involves our code, and whatever else the log holds, such as a crash. */
export function faultsIn(log) {
  const rest = [WARNING, WARNING_COUNT, REFUSED_ALLOCATION].reduce(
    (text, known) => text.replace(known, ''),
    log,
  );
  return [...(log.match(WARNING) ?? []).filter(involvesUs), ...(rest.trim() ? [rest] : [])];
}

/** The report with a function and a line for each frame of ours. */
export function withNames(report) {
  return report.replace(FRAME, (frame, path, offset) => {
    if (!OUR_MODULE.test(basename(path))) return frame;
    const places = execFileSync('addr2line', ['-Cfipse', path, offset], { encoding: 'utf8' });
    return `${frame} ${places.trim()}`;
  });
}
