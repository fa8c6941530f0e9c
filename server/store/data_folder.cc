#include "server/store/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace telemat {
namespace {

constexpr mode_t kOwnerOnlyFile = 0600;
constexpr mode_t kOwnerOnlyFolder = 0700;

StatusOr<DiskFile> open_folder(const std::filesystem::path& path) {
  DiskFile folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.is_open()) return disk_error("cannot open it", errno);
  return folder;
}

/// Each new folder is synced into its parent, or a power cut could take it with all that it holds.
Status make_folders(const std::filesystem::path& path) {
  std::filesystem::path at = ".";
  for (const std::filesystem::path& part : path) {
    const std::filesystem::path parent = std::exchange(at, at / part);
    if (access(at.c_str(), F_OK) == 0) continue;
    if (mkdir(at.c_str(), kOwnerOnlyFolder) != 0 && errno != EEXIST) {
      return disk_error("cannot make it", errno);
    }
    ASSIGN_OR_RETURN(const DiskFile folder, open_folder(parent));
    RETURN_IF_ERROR(folder.sync());
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<DataFolder>> DataFolder::open(const std::filesystem::path& path) {
  RETURN_IF_ERROR(make_folders(path));
  ASSIGN_OR_RETURN(DiskFile folder, open_folder(path));
  DiskFile lock(
      openat(folder.descriptor(), kLockName, O_RDWR | O_CREAT | O_CLOEXEC, kOwnerOnlyFile));
  if (!lock.is_open()) return disk_error("cannot write to it", errno);
  if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return disk_error("cannot lock it", errno);
    return error(reason::kDiskError, "another server is using it; stop that one, or give each ",
                 "its own --data-dir");
  }
  return std::make_unique<DataFolder>(path, std::move(folder), std::move(lock));
}

Status DataFolder::make_empty(const std::string& name) const {
  const DiskFile file(openat(folder_.descriptor(), name.c_str(),
                             O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kOwnerOnlyFile));
  return file.is_open() ? file.sync() : disk_error("cannot write to the data folder", errno);
}

Status DataFolder::rename(const std::string& from, const std::string& to) const {
  if (renameat(folder_.descriptor(), from.c_str(), folder_.descriptor(), to.c_str()) == 0) {
    return OkStatus();
  }
  const int number = errno;
  return disk_error(absl::StrCat("cannot rename ", from), number);
}

Status DataFolder::remove(const std::string& name) const {
  if (unlinkat(folder_.descriptor(), name.c_str(), 0) == 0 || errno == ENOENT) return OkStatus();
  const int number = errno;
  return disk_error(absl::StrCat("cannot remove ", name), number);
}

Status DataFolder::reserve_generations(std::uint64_t limit) {
  const std::string name = absl::StrCat(kGenerationsPrefix, limit);
  RETURN_IF_ERROR(generations_name_.empty() ? make_empty(name) : rename(generations_name_, name));
  generations_name_ = name;
  return settle(folder_.sync());
}

StatusOr<DiskFile> DataFolder::create(const FileId& id, std::uint64_t size_bytes) const {
  const std::string name = id.name(kTemporaryEnding);
  DiskFile file(openat(folder_.descriptor(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                       kOwnerOnlyFile));
  if (!file.is_open()) return disk_error("cannot write to the data folder", errno);
  if (fallocate(file.descriptor(), 0, 0, static_cast<off_t>(size_bytes)) == 0) return file;
  const int number = errno;
  if (number == EOPNOTSUPP || number == ENOSYS || number == EINTR) return file;
  return disk_error(absl::StrCat("cannot put ", format_bytes(size_bytes), " in the data folder"),
                    number);
}

StatusOr<DiskFile> DataFolder::open_tensor(const FileId& id) const {
  // In this order, since a commit may be renaming it.
  for (const std::string& name : {id.name(), id.name(kRetiredEnding)}) {
    DiskFile file(openat(folder_.descriptor(), name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (file.is_open()) return file;
    if (errno != ENOENT) return read_error(errno);
  }
  return read_error(ENOENT);
}

void DataFolder::discard(const FileId& id, const char* ending) const {
  remove(id.name(ending)).IgnoreError();
}

/// For a step after whose failure the disk may hold either state.
Status DataFolder::settle(const Status& status) {
  if (status.ok()) return status;
  failure_.Update(error(reason::kDiskError, "the data folder has failed, and takes no changes ",
                        "until the server restarts: ", status.message()));
  return error(reason::kDiskError, status.message(), "; a restart may or may not show this change");
}

Status DataFolder::retire(const Stale& stale) const {
  const std::string live = stale.id.name();
  Status moved = rename(live, stale.id.name(stale.damaged ? kSetAsideEnding : kRetiredEnding));
  if (moved.ok()) return moved;
  // A new name can need room, and deleting is how room is made.
  if (has_reason(moved, reason::kDiskFull) && !stale.damaged) return remove(live);
  struct stat found{};
  const bool gone = fstatat(folder_.descriptor(), live.c_str(), &found, AT_SYMLINK_NOFOLLOW) != 0 &&
                    errno == ENOENT;
  return gone ? OkStatus() : moved;
}

/// While the record exists, a start removes the files of these generations.
Status DataFolder::publish_together(std::span<const FileId> fresh) {
  const std::string record =
      absl::StrCat(kUndoPrefix, fresh.front().generation, "-", fresh.back().generation);
  Status status = make_empty(record);
  const auto sync = [&] {
    if (!status.ok()) return;
    status = folder_.sync();
    settle(status).IgnoreError();
  };
  sync();
  for (const FileId& id : fresh) {
    if (status.ok()) status = rename(id.name(kTemporaryEnding), id.name());
  }
  sync();
  if (status.ok()) return settle(remove(record));

  Status undone = failure_;
  for (const FileId& id : fresh) undone.Update(remove(id.name()));
  if (undone.ok()) undone = folder_.sync();
  if (undone.ok()) undone = remove(record);
  settle(undone).IgnoreError();
  return status;
}

Status DataFolder::commit(std::span<const FileId> fresh, std::span<const Stale> stale) {
  RETURN_IF_ERROR(failure_);
  Status status = fresh.empty()       ? retire(stale.front())
                  : fresh.size() == 1 ? rename(fresh[0].name(kTemporaryEnding), fresh[0].name())
                                      : publish_together(fresh);
  // Only a want of room is known to have left the folder as it was.
  if (!status.ok() && fresh.size() <= 1 && !has_reason(status, reason::kDiskFull)) {
    return settle(status);
  }
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(settle(folder_.sync()));
  if (fresh.empty() || stale.empty()) return OkStatus();

  // It is committed. What it replaces must be gone before its successor can be deleted or damaged.
  for (const Stale& file : stale) status.Update(retire(file));
  status.Update(folder_.sync());
  settle(status).IgnoreError();
  return OkStatus();
}

}  // namespace telemat
