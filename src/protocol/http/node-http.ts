// An import of node:http reads its every export, and in newer Nodes some of those load all of fetch and WebSocket. On
// Node 26 that cost each program about 0.1 s and 12 MB as it started.
export const http = process.getBuiltinModule('node:http');
