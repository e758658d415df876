#include "weft/ucx/imports.h"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace weft::ucx {
namespace {

#if defined(__x86_64__) || defined(__aarch64__)
constexpr bool kSlotsHoldAddresses = true;
#else
constexpr bool kSlotsHoldAddresses = false;
#endif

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
  bool Rebind(int64_t table, int64_t size,
              std::span<const Import> imports) const {
    bool changed = false;
    const auto* const symbols = Pointer<Elf64_Sym>(DT_SYMTAB);
    const auto* const names = Pointer<char>(DT_STRTAB);
    for (const Elf64_Rela& relocation : std::span(
             Pointer<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela))) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      for (const Import& import : imports) {
        if (import.name != names + symbol.st_name) continue;
        changed |= Store(map_.l_addr + relocation.r_offset, import.replacement);
      }
    }
    return changed;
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

  bool Store(uintptr_t slot, void* function) const {
    const bool sealed = slot >= relro_start_ && slot < relro_end_;
    void* const page = reinterpret_cast<void*>(PageOf(slot));
    if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
    *reinterpret_cast<void**>(slot) = function;
    if (sealed) mprotect(page, 1, PROT_READ);
    return true;
  }

  const link_map& map_;
  // The pages that the loader made read-only after it had filled them.
  uintptr_t relro_start_ = 0;
  uintptr_t relro_end_ = 0;
};

}  // namespace

bool Redirect(void* library, std::span<const Import> imports) {
  link_map* map = nullptr;
  if (!kSlotsHoldAddresses || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
    return false;
  const Image image(*map);
  const bool changed = image.Rebind(DT_JMPREL, DT_PLTRELSZ, imports);
  // Those built with -fno-plt.
  return image.Rebind(DT_RELA, DT_RELASZ, imports) || changed;
}

}  // namespace weft::ucx
