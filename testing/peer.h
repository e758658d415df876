// The other parties to a test. See harness.h for an example.

#ifndef WEFT_TESTING_PEER_H_
#define WEFT_TESTING_PEER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "weft/testing/checks.h"
#include "weft/testing/node.h"
#include "weft/testing/process.h"
#include "weft/transport/endpoint.h"

namespace weft::testing {

// The other side, as seen from this one: an endpoint to it, and a side channel
// that does not pass through Weft.
class Party {
 public:
  Party(const Party&) = delete;
  Party& operator=(const Party&) = delete;
  virtual ~Party();

  Endpoint& endpoint() { return endpoint_; }
  Endpoint* operator->() { return &endpoint_; }

  // Both sides call these together. The test listens and the peer dials.
  void Connect(Location at = Location::current());  // Sets endpoint().
  Endpoint NewEndpoint(Location at = Location::current());

  // Hear progresses the worker, if there is one yet, while it waits; HearIdle
  // does not. Each ends the test if the other side has gone or hangs.
  void Tell(std::string_view text);
  std::string Hear(Location at = Location::current());
  std::string HearIdle(Location at = Location::current());
  // Whether Hear would return at once.
  bool HasSpoken() const;

  // Returns once the other side has reached its Sync or SyncIdle.
  void Sync(Location at = Location::current());
  void SyncIdle(Location at = Location::current());

  // Passes a key to the other side's TakeKey, which unpacks it on endpoint()
  // and asserts that it takes the promised path.
  void Share(Memory& memory);
  void Share(const Grant& grant);
  void Share(std::string_view packed_key, Path path);
  RemoteKey TakeKey(Location at = Location::current());

 protected:
  // Takes over `socket`, a side channel that keeps the bounds of messages.
  Party(int socket, bool listens) : socket_(socket), listens_(listens) {}

 private:
  friend class Peer;

  // Until the other side has spoken, or gone.
  void AwaitWord(bool progress, Location at);
  std::string Receive(bool progress, Location at);
  void Meet(std::string_view step, bool progress, Location at);
  // What became of a side that has hung up.
  virtual std::string Fate() { return "has gone"; }

  int socket_;
  bool listens_;
  Endpoint endpoint_;
};

inline constexpr struct Unconnected {
} kUnconnected;

// Runs a function as another party, as the configuration says: normally in a
// process of its own, with a copy of all that the function captures. Start all
// peers before the first use of transport(), so with kUnconnected if several.
//
// When the function has returned, the peer goes on progressing its worker and
// its endpoint until the test joins it.
class Peer final : public Party {
 public:
  using Function = std::function<void(Party& test)>;

  // Connects, too.
  explicit Peer(Function function, Location at = Location::current());
  Peer(Unconnected, Function function, Location at = Location::current());
  ~Peer() override { Join(); }

  // Progresses until the function has returned, and then lets the peer exit.
  void Join();

  // These need Capability::kProcesses. Each has taken effect when it returns.
  void Stop();
  void Resume();
  void Kill();

 private:
  std::string Fate() override;
  void Signal(int signal);

  std::unique_ptr<Activity> activity_;  // Null once it has ended.
  Location started_at_;
};

// Asserts the backend and the kind of fabric that the configuration promises.
void ExpectConfiguredFabric(const Endpoint& endpoint);

// Both sides call this together: a message goes each way.
void ExpectUsable(Endpoint& endpoint, Location at = Location::current());

}  // namespace weft::testing

#endif  // WEFT_TESTING_PEER_H_
