// UCX, from 1.13 to 1.22 at least, opens its sockets without close-on-exec. A
// child process would keep its parent's ports bound, and hide its parent's
// death from every peer. UCX neither shows these descriptors nor says when its
// thread accepts one, so the flag can only be added where they are made.

#ifndef WEFT_UCX_CLOSE_ON_EXEC_H_
#define WEFT_UCX_CLOSE_ON_EXEC_H_

namespace weft::ucx {

// Rebinds the calls that create descriptors, in the shared library that holds
// `address` and nowhere else, to forms that set close-on-exec. No thread may be
// running that library yet.
void MakeDescriptorsCloseOnExec(const void* address);

}  // namespace weft::ucx

#endif  // WEFT_UCX_CLOSE_ON_EXEC_H_
