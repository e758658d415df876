// The few functions that libfabric exports. The rest of its API is inline, and
// goes through the objects that these make.
//
// One binary, built on any headers from 1.17, runs on that version and on every
// later one.

#ifndef WEFT_LIBFABRIC_LIBRARY_H_
#define WEFT_LIBFABRIC_LIBRARY_H_

#include <rdma/fabric.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::libfabric {

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// Closes any of libfabric's objects.
struct Closer {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class T>
using Owned = std::unique_ptr<T, Closer>;

// A structure that later versions have made longer, with zeros for the fields
// that these headers may lack.
template <class T>
struct Extensible {
  T known = {};
  std::array<uint64_t, 8> later = {};
};

class Library {
 public:
  // From `path`, else WEFT_LIBFABRIC_LIBRARY, else the system. Thread-safe. It
  // is never unloaded.
  static absl::StatusOr<Library> Load(std::string path);

  std::string version() const;  // "1.17"
  // The version of the API that Weft asks for.
  uint32_t api() const;

  // Of one entry. An empty one for null.
  Info Copy(const fi_info* info) const { return {dupinfo_(info), freeinfo_}; }
  // The list of what meets `hints`, or null. `host` is a local IP address.
  absl::StatusOr<Info> Find(const fi_info& hints,
                            const char* host = nullptr) const;
  absl::StatusOr<Owned<fid_fabric>> OpenFabric(const fi_info& info) const;

  // `error` is one of libfabric's, of either sign.
  absl::Status Cannot(std::string_view what, int64_t error) const;

 private:
  decltype(&fi_getinfo) getinfo_ = nullptr;
  decltype(&fi_dupinfo) dupinfo_ = nullptr;
  decltype(&fi_freeinfo) freeinfo_ = nullptr;
  decltype(&fi_fabric) fabric_ = nullptr;
  const char* (*strerror_)(int) = nullptr;
  uint32_t version_ = 0;
};

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_LIBRARY_H_
