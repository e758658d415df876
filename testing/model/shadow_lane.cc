#include "weft/testing/model/shadow_lane.h"

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "weft/testing/checks.h"

namespace weft::testing::model {

void ShadowLane::Send(Tag tag, std::string_view bytes,
                      const Effect* announces) {
  items_.push_back({tag, std::string(bytes), memory_.size(), announces});
}

void ShadowLane::Withdraw(Tag tag) {
  const auto item = std::find_if(items_.begin(), items_.end(),
                                 [&](const Item& i) { return i.tag == tag; });
  if (item == items_.end() || item->read > 0) Fail("A cancelled send arrived");
  items_.erase(item);
}

void ShadowLane::ReceiveStream(std::string_view bytes) {
  while (!bytes.empty()) {
    if (items_.empty()) Fail("The stream has bytes that nobody sent");
    Item& item = items_.front();
    const size_t size = std::min(bytes.size(), item.bytes.size() - item.read);
    if (item.bytes.compare(item.read, size, bytes.substr(0, size)) != 0) {
      Fail("The stream has wrong bytes");
    }
    memory_.ExpectPutsVisible(item.effects_before);
    bytes.remove_prefix(size);
    item.read += size;
    if (item.read == item.bytes.size()) items_.pop_front();
  }
}

void ShadowLane::Peek(MessageInfo info) {
  while (!items_.empty() && items_.front().optional() &&
         items_.front().tag != info.tag) {
    items_.pop_front();
  }
  if (items_.empty()) Fail("A message arrived that nobody sent");
  const Item& item = items_.front();
  if (item.tag != info.tag || item.bytes.size() != info.size) {
    Fail("A message is out of order, or of the wrong size");
  }
  memory_.ExpectPutsVisible(item.effects_before);
  if (item.announces != nullptr) ShadowMemory::ExpectLanded(*item.announces);
}

void ShadowLane::ReceiveMessage(Tag tag, std::string_view bytes) {
  Peek({bytes.size(), tag});
  if (items_.front().bytes != bytes) Fail("A message has wrong bytes");
  items_.pop_front();
}

bool ShadowLane::drained() const {
  return std::all_of(items_.begin(), items_.end(),
                     [](const Item& item) { return item.optional(); });
}

size_t ShadowLane::unread_bytes() const {
  size_t total = 0;
  for (const Item& item : items_) total += item.bytes.size() - item.read;
  return total;
}

}  // namespace weft::testing::model
