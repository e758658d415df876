// A TCP socket that knows nothing of Weft, for a test's own listeners. Each
// call ends the test if it fails.

#ifndef WEFT_TESTING_PLAIN_SOCKET_H_
#define WEFT_TESTING_PLAIN_SOCKET_H_

#include <string>
#include <string_view>

namespace weft::testing {

class PlainSocket {
 public:
  // Each takes "[scheme://]a.b.c.d:port".
  static PlainSocket Dial(const std::string& address);
  static PlainSocket Listen(const std::string& address);

  PlainSocket(PlainSocket&& other) noexcept;
  PlainSocket& operator=(PlainSocket&&) = delete;
  ~PlainSocket();

  int get() const { return socket_; }
  std::string address() const;

  // Blocks.
  PlainSocket Accept() const;
  void Send(std::string_view bytes) const;
  // What has arrived, which may be nothing.
  std::string Receive() const;
  bool Dropped() const;

 private:
  explicit PlainSocket(int socket);

  int socket_;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_PLAIN_SOCKET_H_
