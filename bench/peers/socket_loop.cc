// What the kernel allows: a blocking write from one array and a read into another, with no protocol. One
// byte asks for each fetch and answers each push. drive.js has the command line.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <deque>
#include <new>
#include <span>

#include "drive.h"

namespace bench {
namespace {

constexpr char kPush = 'p';
constexpr char kFetch = 'f';

// Random bytes that last as long as the process. They start on a page, because an AMD Zen 3 copies at half
// its speed to the 16 bytes past one that malloc would give.
std::span<char> new_array(size_t size) {
  const std::span<char> array(static_cast<char*>(operator new (size, std::align_val_t{4096})), size);
  std::ranges::copy(random_bytes(size), array.begin());
  return array;
}

bool read_all(int fd, std::span<char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = read(fd, bytes.data(), bytes.size());
    if (count <= 0) return false;
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return true;
}

void write_all(int fd, std::span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    require(count > 0, "cannot write");
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

// Accepted sockets inherit the option.
int new_socket() {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return fd;
}

sockaddr_in address_of(const std::string& host, int port) {
  return {AF_INET, htons(static_cast<uint16_t>(port)), {inet_addr(host.c_str())}, {}};
}

// A connection's first byte says whether it pushes or fetches.
void serve(const std::string& host, size_t size) {
  const std::span<char> array = new_array(size);
  sockaddr_in address = address_of(host, 0);
  socklen_t length = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  const int listener = new_socket();
  require(bind(listener, generic, length) == 0 && listen(listener, 1) == 0, "cannot listen");
  getsockname(listener, generic, &length);
  std::cout << "listening on " << host << ":" << ntohs(address.sin_port) << std::endl;
  for (int fd = 0; (fd = accept(listener, nullptr, nullptr)) >= 0; close(fd)) {
    char action = 0;
    const std::span<char> mark(&action, 1);
    read_all(fd, mark);
    const bool pushing = action == kPush;
    while (read_all(fd, pushing ? array : mark)) write_all(fd, pushing ? mark : array);
  }
}

class Connection {
 public:
  Connection(const std::string& server, char action, std::span<char> array) : action_(action), array_(array) {
    const size_t colon = server.find(':');
    const sockaddr_in address = address_of(server.substr(0, colon), std::stoi(server.substr(colon + 1)));
    require(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "cannot connect");
    write_all(fd_, {&action_, 1});
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { close(fd_); }

  // Makes at least one call.
  Latencies repeat(size_t in_flight, double seconds) {
    char byte = 0;
    const std::span<char> mark(&byte, 1);
    const Clock::time_point start = Clock::now();
    std::deque<Clock::time_point> open;
    Latencies latencies;
    for (bool more = true; more || !open.empty(); more = seconds_since(start) < seconds) {
      if (more) {
        open.push_back(Clock::now());
        write_all(fd_, action_ == kPush ? array_ : mark);
        if (open.size() < in_flight) continue;
      }
      require(read_all(fd_, action_ == kPush ? mark : array_), "cannot read");
      latencies.push_back(seconds_since(open.front()));
      open.pop_front();
    }
    return latencies;
  }

 private:
  int fd_ = new_socket();
  char action_;
  std::span<char> array_;
};

void call(bool fetching, const std::string& server, size_t size, size_t in_flight) {
  const std::span<char> sent = new_array(size);
  const std::span<char> fetched = new_array(size);
  if (fetching) Connection(server, kPush, sent).repeat(1, 0);
  {
    Connection connection(server, fetching ? kFetch : kPush, fetching ? fetched : sent);
    drive([&](double seconds) { return connection.repeat(in_flight, seconds); });
  }
  if (!fetching) Connection(server, kFetch, fetched).repeat(1, 0);
  require(std::ranges::equal(fetched, sent), "other bytes came back");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(0) == "serve") {
    bench::serve(args.at(1), std::stoul(args.at(2)));
  } else {
    bench::call(args[0] == "fetch", args.at(1), std::stoul(args.at(2)), std::stoul(args.at(3)));
  }
}
