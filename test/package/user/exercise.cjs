// Uses each part of the library that depends on how it was loaded. It is given the entries, so it suits any loader.
module.exports = async function exercise({ tensorwire, rpc, files }, schema) {
  const { IOBuf, Tensor, TensorwireError } = tensorwire;
  const service = rpc.loadProto(schema).service('Model');
  const server = new rpc.Server().addService(service, { Echo: ({ tensors }) => ({ message: {}, tensors }) });
  const { address } = await server.listen();
  const x = Tensor.wrap(Float32Array.of(1, 2, 3));
  const large = Tensor.zeros('uint8', [4 << 20]);
  const echoes = [];
  let transports;
  for (const protocol of ['baidu_std', 'grpc', 'http']) {
    const channel = new rpc.Channel(address, { protocol, timeoutMs: 120_000 });
    const options =
      protocol === 'baidu_std' ? { checksum: true, compression: 'snappy' } : { compression: 'gzip' };
    let tensors;
    for (let round = 0; round < 2; round++)
      ({ tensors } = await channel
        .client(service)
        .Echo({ price: { cents: 5 } }, { tensors: { x, large }, ...options }));
    if (tensors.get('x') instanceof Tensor)
      echoes.push(`${protocol}: ${tensors.get('x').data} and ${tensors.get('large').byteLength} bytes`);
    transports ??= channel.transports.map(({ transport }) => transport);
    channel.close();
  }
  await server.close();

  const released = await new Promise((resolve) =>
    new IOBuf().appendRef(x.bytes, () => resolve(true)).dispose(),
  );
  const path = `x-${process.pid}-${Math.random()}.safetensors`;
  await files.writeTensors(path, { x });
  const readBack = String((await files.readTensors(path)).get('x').data);
  const missingFile = await files
    .readTensors('absent')
    .catch((error) => error instanceof TensorwireError && error.code);
  return { echoes, transports, released, readBack, missingFile };
};
