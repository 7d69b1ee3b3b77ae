#include "shoal/backends/cpu/offload_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "shoal/backends/cpu/ops/execute.h"
#include "shoal/base/error.h"

namespace shoal::cpu {
namespace {

// Only whole blocks can be given back.
int64_t room_for(const Tensor& tensor) {
  return ceil_div(static_cast<int64_t>(tensor.byte_size()), 4096) * 4096;
}

template <class Call>
bool move_all_bytes(const Call& call, int descriptor, const Tensor& tensor, int64_t place) {
  for (size_t done = 0; done < tensor.byte_size();) {
    const ssize_t moved = call(descriptor, data<char>(tensor) + done, tensor.byte_size() - done,
                               place + static_cast<off_t>(done));
    if (moved <= 0 && (moved == 0 || errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

}  // namespace

void OffloadFile::open() {
  if (folder_.empty()) folder_ = std::filesystem::temp_directory_path();
  std::string name = folder_ / ".offload-XXXXXX";
  file_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
  if (!file_.is_open()) give_up();
  ::unlink(name.c_str());
}

void OffloadFile::give_up() const {
  fail("cannot offload activations to {}: {}", folder_.string(), std::generic_category().message(errno));
}

void OffloadFile::write(const Tensor& tensor) {
  if (!file_.is_open()) open();
  if (places_.empty()) end_ = 0;
  if (!move_all_bytes(::pwrite, file_.number(), tensor, end_)) give_up();
  places_[tensor.buffer()] = end_;
  end_ += room_for(tensor);
}

void OffloadFile::read(const Tensor& tensor) {
  const int64_t place = places_.at(tensor.buffer());
  if (!move_all_bytes(::pread, file_.number(), tensor, place)) give_up();
  ::fallocate(file_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, place, room_for(tensor));
  places_.erase(tensor.buffer());
}

void execute(Device& device, const op::Offload& op) {
  for (const Tensor& tensor : op.tensors) device.offload_file().write(tensor);
}

void execute(Device& device, const op::Reload& op) {
  for (const Tensor& tensor : op.tensors) device.offload_file().read(tensor);
}

}  // namespace shoal::cpu
