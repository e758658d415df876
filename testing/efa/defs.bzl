"""What a test in the guest needs to run on libfabric."""

ON_VERBS_PROVIDER = {
    # With the default of 1024, RxM asks for a longer completion queue than Soft-RoCE has.
    "FI_UNIVERSE_SIZE": "16",
    # The tests load libfabric before they fork, and it must not take their signals.
    "IPATH_NO_BACKTRACE": "1",
}

# The default of 4096 pins 50 MiB more for each link, which the suite's meshes cannot
# afford in the guest.
WITH_FEWER_RECEIVES = ON_VERBS_PROVIDER | {"FI_OFI_RXM_MSG_RX_SIZE": "512"}

EFA_WRAPPER = "//testing/efa:libfabric_as_efa.so"

ON_EFA_WRAPPER = WITH_FEWER_RECEIVES | {
    "FI_OFI_RXM_USE_SRX": "1",  # See Adjust in libfabric/providers.cc.
    "WEFT_LIBFABRIC_LIBRARY": "$(rootpath %s)" % EFA_WRAPPER,
}
