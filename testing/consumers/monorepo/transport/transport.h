// The monorepo's own header, at the path that one of Weft's has in its tree.

#ifndef TRANSPORT_TRANSPORT_H_
#define TRANSPORT_TRANSPORT_H_

#include <cstdlib>
#include <string>

// Where the job runs: on the RDMA device if it is given one, else on loopback.
struct Transport {
  static std::string Variable(const char* name, const char* otherwise) {
    const char* const value = std::getenv(name);
    return value == nullptr ? otherwise : value;
  }

  std::string interface = Variable("WEFT_RDMA_INTERFACE", "lo");
  std::string host = Variable("WEFT_RDMA_ADDRESS", "127.0.0.1");
};

#endif  // TRANSPORT_TRANSPORT_H_
