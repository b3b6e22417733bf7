# Builds the stand-ins against NVIDIA's and AMD's own headers, so that their signatures are the real ones.
# Run scripts/gpu-tools first.
ROOT := ../..
OUT := $(ROOT)/target/standins
NVIDIA := $(ROOT)/target/gpu-tools/nvidia
INCLUDES := $(foreach part,cuda_runtime cuda_nvcc cuda_cccl nvml_dev nccl,-isystem $(NVIDIA)/$(part)/include)
BUILD = mkdir -p $(@D) && $(CXX) -std=gnu++20 -O1 -Wall -Werror -Wno-deprecated-declarations -fno-strict-aliasing -shared -fPIC $(INCLUDES) \
	-Wl,-soname,$(notdir $@) -o $@ $(filter %.cpp %.so.1 %.so.6,$^)

all: $(addprefix $(OUT)/,libcuda.so.1 libnccl.so.2 libnvidia-ml.so.1 libcublas.so.12)
ifeq ($(shell uname -m),x86_64)
all: $(addprefix $(OUT)/real/,libcuda.so.1 libnccl.so.2 nccl-rank)
endif
HIP := $(ROOT)/target/gpu-tools/hip/usr/include
ifneq ($(wildcard $(HIP)),)
all: $(addprefix $(OUT)/amd/,libamdhip64.so.6 libhiprtc.so.6 librccl.so.1)
endif

$(OUT)/libcuda.so.1: driver.cpp kernels.cpp standin.h $(wildcard $(ROOT)/kernels/*.cu)
	$(BUILD)
$(OUT)/libnccl.so.2: nccl.cpp profiler.h transfers.h standin.h $(OUT)/libcuda.so.1
	$(BUILD)
$(OUT)/libnvidia-ml.so.1: nvml.cpp standin.h
	$(BUILD)
$(OUT)/libcublas.so.12: cublas.cpp standin.h $(OUT)/libcuda.so.1
	$(BUILD)

# What NVIDIA's own NCCL runs on. At run time libnccl_real.so is a link to one release; an empty one gives the linker the name.
REAL := ../real_nccl
$(OUT)/real/libcuda.so.1: $(addprefix $(REAL)/,devices.cpp memory.cpp streams.cpp launches.cpp runtime.h) kernels.cpp standin.h
	$(BUILD) -Wl,-z,nodelete
$(OUT)/real/empty/libnccl_real.so:
	mkdir -p $(@D) && $(CC) -shared -xc /dev/null -o $@
$(OUT)/real/libnccl.so.2: $(addprefix $(REAL)/,redirect.cpp calls.cpp runtime.h) transfers.h $(OUT)/real/libcuda.so.1 $(OUT)/real/empty/libnccl_real.so
	$(BUILD) -Wl,-z,nodelete,--no-as-needed -L$(@D)/empty -lnccl_real
$(OUT)/real/nccl-rank: ../programs/nccl_rank.c $(OUT)/libcuda.so.1 $(OUT)/libnccl.so.2
	$(CC) -Wall -Werror $(INCLUDES) -o $@ $^ -Wl,-z,lazy

$(OUT)/amd/%: INCLUDES += -DSTANDIN_AMD -D__HIP_PLATFORM_AMD__ -isystem $(HIP)
$(OUT)/amd/libamdhip64.so.6: hip.cpp driver.cpp kernels.cpp standin.h $(wildcard $(ROOT)/kernels/*.cu)
	$(BUILD)
$(OUT)/amd/libhiprtc.so.6: hiprtc.cpp standin.h $(OUT)/amd/libamdhip64.so.6
	$(BUILD)
# No package has RCCL's header. It declares the same functions as NCCL's.
$(OUT)/amd/librccl.so.1: nccl.cpp profiler.h transfers.h standin.h $(OUT)/amd/libamdhip64.so.6
	$(BUILD)
