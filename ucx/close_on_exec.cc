#include "weft/ucx/close_on_exec.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft::ucx {
namespace {

int Socket(int domain, int type, int protocol) {
  return socket(domain, type | SOCK_CLOEXEC, protocol);
}
int Accept(int fd, sockaddr* address, socklen_t* size) {
  return accept4(fd, address, size, SOCK_CLOEXEC);
}
int EpollCreate(int /*size*/) { return epoll_create1(EPOLL_CLOEXEC); }
int Pipe(int* fds) { return pipe2(fds, O_CLOEXEC); }
int TimerfdCreate(int clock, int flags) {
  return timerfd_create(clock, flags | TFD_CLOEXEC);
}

void* Replacement(std::string_view name) {
  if (name == "socket") return reinterpret_cast<void*>(&Socket);
  if (name == "accept") return reinterpret_cast<void*>(&Accept);
  if (name == "epoll_create") return reinterpret_cast<void*>(&EpollCreate);
  if (name == "pipe") return reinterpret_cast<void*>(&Pipe);
  if (name == "timerfd_create") return reinterpret_cast<void*>(&TimerfdCreate);
  return nullptr;
}

// A loaded 64-bit ELF object.
class Image {
 public:
  explicit Image(const link_map& map) : map_(map) {
    const auto find_relro = [](dl_phdr_info* info, size_t, void* self) {
      auto& image = *static_cast<Image*>(self);
      if (info->dlpi_addr != image.map_.l_addr) return 0;
      for (const auto& header : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
        if (header.p_type != PT_GNU_RELRO) continue;
        const uintptr_t start = info->dlpi_addr + header.p_vaddr;
        image.relro_start_ = PageOf(start);
        image.relro_end_ = PageOf(start + header.p_memsz);
      }
      return 1;
    };
    dl_iterate_phdr(find_relro, this);
  }

  // `table` and `size` are the dynamic tags of one list of relocations.
  void Rebind(int64_t table, int64_t size) const {
    const auto* const symbols = Pointer<Elf64_Sym>(DT_SYMTAB);
    const auto* const names = Pointer<char>(DT_STRTAB);
    for (const Elf64_Rela& relocation : std::span(
             Pointer<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela))) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (void* const function = Replacement(names + symbol.st_name)) {
        Store(map_.l_addr + relocation.r_offset, function);
      }
    }
  }

 private:
  static uintptr_t PageOf(uintptr_t address) {
    return address - address % getpagesize();
  }

  uintptr_t Value(int64_t tag) const {
    for (const auto* entry = map_.l_ld; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // Loaders differ on whether they add the base to these.
  template <class T>
  const T* Pointer(int64_t tag) const {
    const uintptr_t value = Value(tag);
    return reinterpret_cast<const T*>(value < map_.l_addr ? map_.l_addr + value
                                                          : value);
  }

  void Store(uintptr_t slot, void* function) const {
    const bool sealed = slot >= relro_start_ && slot < relro_end_;
    void* const page = reinterpret_cast<void*>(PageOf(slot));
    if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
    *reinterpret_cast<void**>(slot) = function;
    if (sealed) mprotect(page, 1, PROT_READ);
  }

  const link_map& map_;
  // The pages that the loader made read-only after it had filled them.
  uintptr_t relro_start_ = 0;
  uintptr_t relro_end_ = 0;
};

}  // namespace

void MakeDescriptorsCloseOnExec([[maybe_unused]] const void* address) {
  // Elsewhere, a slot is not simply the address of a function.
#if defined(__x86_64__) || defined(__aarch64__)
  Dl_info info;
  void* map = nullptr;
  if (dladdr1(address, &info, &map, RTLD_DL_LINKMAP) == 0) return;
  const Image image(*static_cast<const link_map*>(map));
  image.Rebind(DT_JMPREL, DT_PLTRELSZ);
  image.Rebind(DT_RELA, DT_RELASZ);  // For a library built with -fno-plt.
#endif
}

}  // namespace weft::ucx
