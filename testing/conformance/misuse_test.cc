// Mistakes that must not compile. Each stands beside the nearest correct form,
// so that a typing error in a condition cannot pass for a refusal.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/transport/transport.h"

namespace weft {
namespace {

using std::declval;
using Floats = std::vector<float>;

template <class T>
concept Sends = requires(Endpoint e) { e.Send(declval<T>()); };
template <class T>
concept Streams = requires(Endpoint e) { e.StreamSend(declval<T>()); };
template <class T>
concept Puts = requires(Endpoint e) { e.Put(declval<T>(), RemoteSlice()); };
template <class T>
concept Gets = requires(Endpoint e) { e.Get(declval<T>(), RemoteSlice()); };
template <class T>
concept Receives = requires(Endpoint e) { e.RecvInto(declval<T>()); };
template <class T>
concept Registers =
    requires(Transport& t) { t.Register(declval<T>(), Access::kRead); };
template <class T>
concept RegistersReadOnly =
    requires(Transport& t) { t.RegisterReadOnly(declval<T>(), Access::kRead); };

// An owning temporary would be gone before the operation ends.
static_assert(Sends<Floats&> && !Sends<Floats>);
static_assert(Streams<const Floats&> && !Streams<Floats>);
static_assert(Puts<std::string&> && !Puts<std::string>);
static_assert(Puts<std::array<int, 4>&> && !Puts<std::array<int, 4>>);
static_assert(Gets<Floats&> && !Gets<Floats>);
static_assert(Receives<std::string&> && !Receives<std::string>);
static_assert(Registers<Floats&> && !Registers<Floats>);
static_assert(RegistersReadOnly<const Floats&> && !RegistersReadOnly<Floats>);
// A view owns nothing, and a send keeps a string that it can move from.
static_assert(Sends<std::string_view> && Gets<std::span<float>>);
static_assert(Sends<std::string> && !Sends<const std::string>);
static_assert(Streams<std::string> && !Streams<const std::string>);

// A literal's terminator would be sent along.
static_assert(Sends<const uint8_t (&)[5]> && !Sends<const char (&)[5]>);
static_assert(Streams<std::string_view> && !Streams<const char (&)[5]>);
static_assert(!Sends<const char*>);

// Constant memory is never a destination.
static_assert(!Gets<const Floats&> && !Receives<std::string_view>);
static_assert(!Registers<const Floats&>);

// Only plain values mean anything in another process.
template <class T>
concept Travels = requires(Endpoint e, T object) {
  e.PutObject(object, RemoteSlice());
} || requires(Endpoint e) { e.GetObject<T>(RemoteSlice()); };
static_assert(Travels<double> && !Travels<std::string>);
static_assert(!Sends<std::vector<std::string>&>);
static_assert(Sends<std::vector<Bytes>&> && !Streams<std::vector<Bytes>&>);

// A slice of a temporary owner would dangle.
template <class T>
concept Slices = requires { declval<T>().slice(); } ||
                 requires { declval<T>().slice(0, 1); };
static_assert(Slices<MemoryHandle&> && !Slices<MemoryHandle>);
static_assert(Slices<const RemoteKey&> && !Slices<RemoteKey>);

// The two ends of a transfer cannot be swapped, nor a number taken for a tag.
template <class From, class To>
concept PutsBetween = requires(Endpoint e) { e.Put(From(), To()); };
static_assert(PutsBetween<LocalSlice, RemoteSlice>);
static_assert(!PutsBetween<RemoteSlice, LocalSlice>);
template <class T>
concept Tags = requires(Endpoint e) { e.Send(Bytes(), T()); };
static_assert(Tags<Tag> && !Tags<size_t>);

// A result is taken once.
template <class T>
concept Waits = requires { declval<T>().Wait(); };
static_assert(Waits<Op<void>> && !Waits<Op<void>&>);

template <class... T>
constexpr bool kMoveOnly = ((std::is_nothrow_move_constructible_v<T> &&
                             !std::is_copy_constructible_v<T>) &&
                            ...);
static_assert(kMoveOnly<Worker, Listener, Invitation, ConnectionRequest,
                        Endpoint, MemoryHandle, RemoteKey, Grant, Op<void>>);

}  // namespace
}  // namespace weft
