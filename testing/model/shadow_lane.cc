#include "weft/testing/model/shadow_lane.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>

#include "weft/testing/checks.h"

namespace weft::testing::model {

void ShadowLane::Send(Tag tag, std::string_view bytes,
                      const Effect* announces) {
  items_.push_back(
      {tag, std::string(bytes), memory_.size(), announces, memory_.NoteSend()});
}

void ShadowLane::SendAhead(Tag tag, std::string_view bytes) {
  items_.push_back({tag, std::string(bytes), 0, nullptr, 0, /*ahead=*/true});
}

void ShadowLane::NoteDone(Tag tag) {
  if (const auto item = Find(tag); item != items_.end()) item->done = true;
}

void ShadowLane::WithdrawMessage(Tag tag, bool may_have_left) {
  const auto item = Find(tag);
  if (item == items_.end()) {
    if (!may_have_left) Fail("A cancelled message arrived");
    return;
  }
  item->withdrawn = true;
  item->may_arrive = may_have_left;
}

void ShadowLane::Withdraw(Tag tag) {
  const auto item = Find(tag);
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
    memory_.ExpectNotMisled(item.effects_before, item.number);
    bytes.remove_prefix(size);
    item.read += size;
    if (item.read == item.bytes.size()) items_.pop_front();
  }
}

void ShadowLane::Peek(MessageInfo info) {
  // A receive that had begun a message which was then cancelled ends after
  // later receives of those sent ahead, but is looked at before them.
  const bool cancelled = std::ranges::any_of(items_, &Item::withdrawn);
  const auto item = Find(info.tag);
  if (item == items_.end()) {
    if (cancelled && info.tag == last_ahead_) return;
    Fail("A message arrived that nobody sent");
  }
  const bool overtaken = item->ahead && cancelled;
  if (item->bytes.size() != info.size ||
      std::any_of(items_.begin(), item, [&](const Item& earlier) {
        return earlier.ahead == item->ahead && !earlier.optional() &&
               !overtaken;
      })) {
    Fail("A message is out of order, or of the wrong size");
  }
  memory_.ExpectPutsVisible(item->effects_before);
  memory_.ExpectNotMisled(item->effects_before, item->number);
  if (item->announces != nullptr) ShadowMemory::ExpectLanded(*item->announces);
}

void ShadowLane::ReceiveMessage(Tag tag, std::string_view bytes) {
  Peek({bytes.size(), tag});
  const auto item = Find(tag);
  if (item == items_.end()) Fail("A message arrived twice");
  if (item->ahead) last_ahead_ = tag;
  if (item->bytes != bytes) Fail("A message has wrong bytes");
  if (!item->may_arrive) Fail("A cancelled message arrived");
  const bool ahead = item->ahead;
  const auto end = items_.erase(item);
  items_.erase(std::remove_if(items_.begin(), end,
                              [ahead](const Item& earlier) {
                                return earlier.ahead == ahead &&
                                       earlier.optional();
                              }),
               end);
}

bool ShadowLane::has_unread_done_send() const {
  return std::ranges::any_of(items_, &Item::done);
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
