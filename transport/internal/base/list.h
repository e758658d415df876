// An intrusive list: joining and leaving one allocates nothing, and a node can
// leave without knowing which list it is on.

#ifndef WEFT_TRANSPORT_INTERNAL_BASE_LIST_H_
#define WEFT_TRANSPORT_INTERNAL_BASE_LIST_H_

namespace weft::internal {

// Derive once for each list that an object can be on at the same time, with a
// distinct `Role`. The destructor leaves the list.
template <class Role = void>
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { Unlink(); }

  bool linked() const { return next_ != nullptr; }

  void Unlink() {
    if (next_ == nullptr) return;
    next_->previous_ = previous_;
    previous_->next_ = next_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;

  void LinkAfter(ListNode* node) {
    previous_ = node;
    next_ = node->next_;
    next_->previous_ = this;
    node->next_ = this;
  }

  ListNode* next_ = nullptr;
  ListNode* previous_ = nullptr;
};

// Owns nothing.
template <class T, class Role = void>
class List {
  using Node = ListNode<Role>;

 public:
  List() { head_.next_ = head_.previous_ = &head_; }
  ~List() {
    while (!empty()) head_.next_->Unlink();
  }

  bool empty() const { return head_.next_ == &head_; }

  // Each gives null past the end.
  T* front() const { return Item(head_.next_); }
  T* back() const { return Item(head_.previous_); }
  T* previous(const Node* node) const { return Item(node->previous_); }
  T* next(const Node* node) const { return Item(node->next_); }

  void PushBack(Node* node) { node->LinkAfter(head_.previous_); }
  // At the front if `position` is null.
  void InsertAfter(Node* position, Node* node) {
    node->LinkAfter(position == nullptr ? &head_ : position);
  }

  T* PopFront() {
    T* item = front();
    if (item != nullptr) static_cast<Node*>(item)->Unlink();
    return item;
  }

  // Moves all of `other` to this list, which is empty.
  void TakeAll(List& other) {
    if (other.empty()) return;
    head_.LinkAfter(&other.head_);
    other.head_.Unlink();
    other.head_.next_ = other.head_.previous_ = &other.head_;
  }

 private:
  T* Item(Node* node) const {
    return node == &head_ ? nullptr : static_cast<T*>(node);
  }

  Node head_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_BASE_LIST_H_
