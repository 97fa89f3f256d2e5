export default () => ['from a worker'];
