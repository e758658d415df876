# Builds the fuzzer for `./dev fuzz`, in a directory whose include/weft is the
# repository.

VPATH := include/weft
SOURCES := $(filter-out %_test.cc,$(wildcard $(patsubst %,$(VPATH)/%/*.cc, \
  transport transport/internal/* tcp testing/memory testing/fuzz))) \
  $(VPATH)/ucx/wire.cc $(VPATH)/verbs/wire.cc
OBJECTS := $(SOURCES:$(VPATH)/%.cc=objects/%.o)
ABSEIL := absl_flat_hash_map absl_statusor absl_str_format absl_strings absl_time

# Only GCC defines the macro, which makes the core's pools poison free blocks.
CLANG := clang++-19 -std=c++20 -O1 -g1 -fno-omit-frame-pointer \
  -fsanitize=address,undefined -fno-sanitize-recover=all -D__SANITIZE_ADDRESS__

fuzzer: $(OBJECTS)
	$(CLANG) -fsanitize=fuzzer $^ -o $@ $(shell pkg-config --libs $(ABSEIL))

objects/%.o: %.cc
	mkdir -p $(@D)
	$(CLANG) -fsanitize=fuzzer-no-link -Iinclude -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)
