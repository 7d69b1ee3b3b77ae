// As much of CUDA's runtime and driver as lets cuDNN build its kernels for an H100 that is not there.
#include <driver_types.h>

enum { kNoDevice = 100, kVersion = 13000 };

int cudaGetDevice(int* device) { return *device = 0; }
int cudaGetDeviceProperties(struct cudaDeviceProp* card, int device) {
  *card = (struct cudaDeviceProp){.major = 9, .multiProcessorCount = 132};
  return device;
}
int cudaRuntimeGetVersion(int* version) { return *version = kVersion, 0; }
int cuDriverGetVersion(int* version) { return *version = kVersion, 0; }
int cuInit() { return kNoDevice; }
int cuLibraryLoadData(void** library) { return *library = library, 0; }
int cuLibraryGetKernel(void** kernel) { return *kernel = kernel, 0; }

int succeed() { return 0; }
