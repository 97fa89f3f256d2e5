import com.baidu.brpc.RpcContext;
import com.baidu.brpc.client.BrpcProxy;
import com.baidu.brpc.client.RpcClient;
import com.baidu.brpc.client.RpcClientOptions;
import com.baidu.brpc.client.channel.ChannelType;
import com.baidu.brpc.exceptions.RpcException;
import com.baidu.brpc.protocol.BrpcMeta;
import com.baidu.brpc.protocol.Options;
import com.baidu.brpc.server.RpcServer;
import com.baidu.brpc.server.RpcServerOptions;
import com.google.protobuf.ByteString;
import com.google.protobuf.Message;
import com.google.protobuf.TextFormat;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import matrix.Schema.*;

/** The feature matrix's client and server on brpc-java. Usage: MatrixPeer serve NAME | call < ORDER > OUTCOME */
public class MatrixPeer {
  public interface Matrix {
    @BrpcMeta(serviceName = "matrix.Matrix", methodName = "Echo")
    Everything echo(Everything request);

    @BrpcMeta(serviceName = "matrix.Matrix", methodName = "Act")
    Seen act(Action action);

    @BrpcMeta(serviceName = "matrix.Matrix", methodName = "Scale")
    Batch scale(Batch request);
  }

  static byte[] bytesOf(ByteBuf attachment) {
    return attachment == null ? new byte[0] : ByteBufUtil.getBytes(attachment);
  }

  public static class Service implements Matrix {
    final String name;

    Service(String name) {
      this.name = name;
    }

    public Everything echo(Everything request) {
      try {
        Everything expected = TextFormat.parse(request.getReference(), Everything.class);
        if (request.hasReference() && !request.toBuilder().clearReference().build().equals(expected)) {
          throw new RpcException("not the reference: " + request);
        }
      } catch (TextFormat.ParseException error) {
        throw new RpcException(error);
      }
      RpcContext context = RpcContext.getContext();
      context.setResponseBinaryAttachment(Unpooled.wrappedBuffer(bytesOf(context.getRequestBinaryAttachment())));
      return request;
    }

    public Seen act(Action action) {
      if (!action.hasOnly() || action.getOnly().equals(name)) {
        try {
          Thread.sleep(action.getSleepMs());
        } catch (InterruptedException error) {
          throw new RpcException(error);
        }
        if (action.hasErrorCode()) throw new RpcException(action.getErrorCode(), action.getErrorText());
      }
      return Seen.newBuilder().setServer(name).setPeer(String.valueOf(RpcContext.getContext().getRemoteAddress())).build();
    }

    public Batch scale(Batch request) {
      RpcContext context = RpcContext.getContext();
      byte[] in = bytesOf(context.getRequestBinaryAttachment());
      ByteBuf out = Unpooled.buffer();
      Batch.Builder response = Batch.newBuilder();
      for (int index = request.getSlotsCount() - 1; index >= 0; index--) {
        Batch.Slot slot = request.getSlots(index);
        int start = (int) slot.getStart();
        ByteBuffer bytes = ByteBuffer.wrap(Arrays.copyOfRange(in, start, start + (int) slot.getBytes())).order(ByteOrder.LITTLE_ENDIAN);
        for (int at = 0; slot.getKind() == Batch.Kind.FLOAT && at < bytes.limit(); at += 4) bytes.putFloat(at, 2 * bytes.getFloat(at));
        out.writeZero(-out.writerIndex() & 63);
        response.addSlots(slot.toBuilder().setStart(out.writerIndex()));
        out.writeBytes(bytes);
      }
      context.setResponseBinaryAttachment(out);
      return response.build();
    }
  }

  static void serve(String name) throws Exception {
    int port;
    // It cannot say which port it picked, so one is found first.
    try (ServerSocket spare = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      port = spare.getLocalPort();
    }
    RpcServerOptions options = new RpcServerOptions();
    options.setProtocolType(Options.ProtocolType.PROTOCOL_BAIDU_STD_VALUE);
    options.setWorkThreadNum(4);
    RpcServer server = new RpcServer("127.0.0.1", port, options);
    server.registerService(new Service(name));
    server.start();
    System.out.println("listening on 127.0.0.1:" + port);
    Thread.currentThread().join();
  }

  static Outcome obey(Order order) throws Exception {
    RpcClientOptions options = new RpcClientOptions();
    options.setReadTimeoutMillis(order.getTimeoutMs());
    options.setWriteTimeoutMillis(10000);
    options.setConnectTimeoutMillis(5000);
    options.setMaxTryTimes(1 + order.getMaxRetries());
    options.setMinIdleConnections(0);
    options.setCompressType(Options.CompressType.valueOf(order.getCompressType()));
    options.setChannelType(ChannelType.valueOf(order.getConnectionType().toUpperCase() + "_CONNECTION"));
    String address = order.getAddress();
    Matrix matrix = BrpcProxy.getProxy(new RpcClient(address.contains("://") ? address : "list://" + address, options), Matrix.class);
    Outcome.Builder outcome = Outcome.newBuilder();
    for (int index = 0; index < order.getCount(); index++) {
      Outcome.Result.Builder result = outcome.addResultsBuilder();
      RpcContext context = RpcContext.getContext();
      if (order.hasAttachment()) context.setRequestBinaryAttachment(order.getAttachment().toByteArray());
      try {
        Message reply =
            switch (order.getMethod()) {
              case "Echo" -> matrix.echo(Everything.parseFrom(order.getRequest()));
              case "Scale" -> matrix.scale(Batch.parseFrom(order.getRequest()));
              default -> matrix.act(Action.parseFrom(order.getRequest()));
            };
        result.setReply(reply.toByteString());
        result.setAttachment(ByteString.copyFrom(bytesOf(RpcContext.getContext().getResponseBinaryAttachment())));
      } catch (RpcException error) {
        // It keeps no number from a reply, only one of its own kinds.
        result.setErrorCode(error.isTimeout() ? 1008 : 2001).setErrorText(String.valueOf(error.getMessage()));
      }
    }
    return outcome.build();
  }

  public static void main(String[] args) throws Exception {
    if (args[0].equals("serve")) serve(args[1]);
    obey(Order.parseFrom(System.in)).writeTo(System.out);
    System.out.flush();
    Runtime.getRuntime().halt(0);
  }
}
