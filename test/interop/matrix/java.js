// Builds our peer on brpc-java in build/java. Maven fetches the jars and protoc.
import { createHash } from 'node:crypto';
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { filesUnder, hasCommand, root, run } from '../../../scripts/tools.js';

const OUT = join(root, 'build/java');
const INPUTS = [
  ...filesUnder(['test/interop/java']),
  'test/interop/matrix/matrix.proto',
  'proto/tensorwire.proto',
];

export const NO_JAVA =
  !['javac', 'mvn'].every(hasCommand) &&
  'it needs Java 17 and Maven (Debian: apt install default-jdk-headless maven)';

/** Returns the class path. */
export function buildJavaPeer() {
  const classPath = `${OUT}/classes:${OUT}/jars/*`;
  const stamp = join(
    OUT,
    createHash('sha256')
      .update(INPUTS.map((file) => readFileSync(join(root, file))).join())
      .digest('hex'),
  );
  if (existsSync(stamp)) return classPath;
  console.error('Building the brpc-java peer...');
  rmSync(OUT, { recursive: true, force: true });
  mkdirSync(join(OUT, 'sources'), { recursive: true });
  const platform = `${process.platform === 'darwin' ? 'osx' : 'linux'}-${process.arch === 'arm64' ? 'aarch_64' : 'x86_64'}`;
  const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies';
  run('mvn', [
    '-q',
    '-B',
    '-f',
    'test/interop/java/pom.xml',
    goal,
    `-Dplatform=${platform}`,
    `-DoutputDirectory=${OUT}/jars`,
  ]);
  const protoc = join(
    OUT,
    'jars',
    readdirSync(join(OUT, 'jars')).find((name) => name.endsWith('.exe')),
  );
  chmodSync(protoc, 0o755);
  run(protoc, [
    '-Iproto',
    '-Itest/interop/matrix',
    `--java_out=${OUT}/sources`,
    'matrix.proto',
    'tensorwire.proto',
  ]);
  run('javac', [
    '-nowarn',
    '-cp',
    classPath,
    '-d',
    `${OUT}/classes`,
    'test/interop/java/MatrixPeer.java',
    ...filesUnder(['build/java/sources']),
  ]);
  writeFileSync(stamp, '');
  return classPath;
}
