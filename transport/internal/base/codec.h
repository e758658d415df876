// Little-endian integers and counted strings, for all that crosses a wire.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_CODEC_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_CODEC_H_

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace weft::internal {

static_assert(std::endian::native == std::endian::little,
              "Weft supports little-endian hosts only");

template <std::unsigned_integral T>
void StoreLittle(void* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

template <std::unsigned_integral T>
T LoadLittle(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

class Encoder {
 public:
  template <std::unsigned_integral T>
  Encoder& Add(std::type_identity_t<T> value) {
    bytes_.resize(bytes_.size() + sizeof(T));
    StoreLittle(&bytes_[bytes_.size() - sizeof(T)], value);
    return *this;
  }
  // A 32-bit length, then the bytes.
  Encoder& AddString(std::string_view text) {
    Add<uint32_t>(static_cast<uint32_t>(text.size()));
    bytes_.append(text);
    return *this;
  }

  std::string_view bytes() const { return bytes_; }
  std::string Finish() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

// Reading past the end gives zeros and empty strings, and clears ok().
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <std::unsigned_integral T>
  T Read() {
    const std::string_view bytes = Take(sizeof(T));
    return ok_ ? LoadLittle<T>(bytes.data()) : 0;
  }
  std::string_view ReadString() { return Take(Read<uint32_t>()); }

  bool ok() const { return ok_; }
  // Whether every read succeeded, and nothing is left.
  bool finished() const { return ok_ && rest_.empty(); }
  std::string_view rest() const { return rest_; }

 private:
  std::string_view Take(size_t size) {
    ok_ = ok_ && size <= rest_.size();
    if (!ok_) return {};
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_CODEC_H_
