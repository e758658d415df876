// Views of plain memory.
//
//   std::vector<float> weights = ...;
//   endpoint.Send(weights);                   // No cast.
//   endpoint.Send(std::string_view("ping"));  // Four bytes.
//   endpoint.Send("ping");                    // Refused: four, or five?
//   endpoint.Send(LoadWeights());             // Refused: it would dangle.

#ifndef WEFT_TRANSPORT_BYTES_H_
#define WEFT_TRANSPORT_BYTES_H_

#include <cstddef>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace weft {
namespace internal {

template <class R>
inline constexpr bool kIsView = std::ranges::enable_borrowed_range<R> ||
                                std::is_same_v<R, absl::string_view>;
template <class T>
inline constexpr bool kIsView<absl::Span<T>> = true;

template <class R>
using Element = std::remove_pointer_t<decltype(std::data(std::declval<R&>()))>;

template <class R>
concept CharArray = std::is_array_v<std::remove_cvref_t<R>> &&
                    std::is_same_v<std::remove_cv_t<Element<R>>, char>;

// A range of views is a list to gather from, not bytes to send.
template <class R>
concept PlainRange = requires(R& range) { std::size(range); } &&
                     std::is_trivially_copyable_v<Element<R>> &&
                     !kIsView<std::remove_cv_t<Element<R>>> && !CharArray<R>;

template <class R, class Byte>
concept ViewableAs =
    PlainRange<R> &&
    (std::is_lvalue_reference_v<R> || kIsView<std::remove_cvref_t<R>>) &&
    (std::is_const_v<Byte> || !std::is_const_v<Element<R>>);

template <class Byte>
class ByteView {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

 public:
  constexpr ByteView() = default;
  ByteView(Void* data, size_t size)
      : data_(static_cast<Byte*>(data)), size_(size) {}

  template <ViewableAs<Byte> R>
  ByteView(R&& range)  // NOLINT: implicit by design.
      : ByteView(std::data(range), std::size(range) * sizeof(Element<R>)) {}

  Byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Byte* begin() const { return data_; }
  Byte* end() const { return data_ + size_; }

 private:
  Byte* data_ = nullptr;
  size_t size_ = 0;
};

template <class Byte>
inline constexpr bool kIsView<ByteView<Byte>> = true;

}  // namespace internal

// Each converts from a pointer and a size in bytes, and from any contiguous
// range of trivially copyable elements, except an owning temporary or a char
// array. Each has data(), size(), empty(), begin() and end().
using Bytes = internal::ByteView<const std::byte>;
using MutableBytes = internal::ByteView<std::byte>;

}  // namespace weft

#endif  // WEFT_TRANSPORT_BYTES_H_
