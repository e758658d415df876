# shellcheck shell=bash
# Where the scripts that run two processes on this host have them meet.
#
#   WEFT_RDMA_ADDRESS    the address to listen on (default 127.0.0.1)
#   WEFT_RDMA_INTERFACE  its interface (default: the one that has the address)
#   WEFT_PAIR_TIMEOUT    seconds that each process may take (default 120)

# Sets `host`, `interface` and `seconds`, or calls the script's `die`.
find_local_address() {
  seconds=${WEFT_PAIR_TIMEOUT:-120}
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "WEFT_PAIR_TIMEOUT must be a positive number of seconds, not '$seconds'"

  host=${WEFT_RDMA_ADDRESS:-127.0.0.1}
  interface=lo
  if [[ -n ${WEFT_RDMA_ADDRESS:-} ]]; then
    interface=${WEFT_RDMA_INTERFACE:-$(PATH=$PATH:/usr/sbin:/sbin ip -oneline address show to "$host" | awk 'NR == 1 { print $2 }')}
    [[ $interface ]] || die "no interface of this host has WEFT_RDMA_ADDRESS, '$host'"
  fi
  [[ $host != *:* ]] || host=[$host]
}
