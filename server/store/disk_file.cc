#include "server/store/disk_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace telemat {
namespace {

bool is_passing_shortage(int number) {
  return number == EMFILE || number == ENFILE || number == ENOMEM;
}

}  // namespace

Status disk_error(const std::string& what, int number) {
  const std::string text = absl::StrCat(what, ": ", std::generic_category().message(number));
  if (number == ENOSPC || number == EDQUOT || number == EFBIG) {
    return error(reason::kDiskFull, text, "; delete durable tensors, or make room in --data-dir");
  }
  if (is_passing_shortage(number)) return error(reason::kBusy, text, "; try again soon");
  return error(reason::kDiskError, text);
}

Status read_error(int number) {
  if (is_passing_shortage(number)) return disk_error("cannot read the data folder", number);
  return error(reason::kDamagedFile, "it is unreadable (", std::generic_category().message(number),
               ")");
}

DiskFile::~DiskFile() {
  if (is_open()) close(descriptor_);
}

Status DiskFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return read_error(errno);
    if (count == 0) return error(reason::kDamagedFile, "it has been cut short");
    offset += count;
    bytes = bytes.subspan(count);
  }
  return OkStatus();
}

Status DiskFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  const auto start = static_cast<off_t>(offset);
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, start + static_cast<off_t>(done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return disk_error("cannot write to the data folder", count < 0 ? errno : EIO);
    done += count;
  }
  // It does not wait, and so leaves any error for fsync to report.
  sync_file_range(descriptor_, start, static_cast<off_t>(bytes.size()), SYNC_FILE_RANGE_WRITE);
  return OkStatus();
}

Status DiskFile::sync() const {
  if (fsync(descriptor_) == 0) return OkStatus();
  return disk_error("cannot sync to the data folder", errno);
}

}  // namespace telemat
