#include "client/formats/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "client/formats/descriptor.h"
#include "client/formats/numbers.h"
#include "client/formats/words.h"

namespace telemat::formats {
namespace {

namespace fs = std::filesystem;

/// Where the file is or would be, beyond any links.
fs::path target_of(fs::path path) {
  for (int links = 0; links < 40 && fs::is_symlink(path); ++links) {
    path = path.parent_path() / fs::read_symlink(path);
  }
  return fs::absolute(path);
}

/// The descriptor that a path such as /dev/stdout stands for. Its file may be open for appending,
/// and must not be replaced.
std::optional<int> descriptor_named(const std::string& path) {
  if (path == "-" || path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (path.starts_with(folder)) return parse_all<int>(path.substr(folder.size()));
  }
  return std::nullopt;
}

Sink sink_to(int descriptor) {
  return [descriptor](std::string_view bytes) { write_all(descriptor, bytes); };
}

}  // namespace

void check_writable(const std::string& path) {
  if (descriptor_named(path)) return;
  struct stat old{};
  if (stat(path.c_str(), &old) == 0) {
    if (S_ISDIR(old.st_mode)) throw std::system_error(EISDIR, std::generic_category());
    checked(access(path.c_str(), W_OK));
    if (!S_ISREG(old.st_mode)) return;
  } else if (errno != ENOENT || path.empty()) {
    checked(-1);
  }
  checked(access(target_of(path).parent_path().c_str(), W_OK));
}

void write_file(const std::string& path, const std::function<void(const Sink&)>& fill) {
  if (const std::optional<int> given = descriptor_named(path)) return fill(sink_to(*given));
  check_writable(path);
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor device(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return fill(sink_to(device.get()));
  }
  const fs::path target = target_of(path);
  const fs::path folder = target.parent_path();
  std::random_device random;
  const fs::path draft = folder / sentence(".telemat-", std::hex, random(), random());
  // A file with no name leaves nothing behind, even if the process is killed.
  const int nameless = access("/proc/self/fd", X_OK) == 0
                           ? open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
                           : -1;
  const Descriptor file(nameless >= 0
                            ? nameless
                            : open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  try {
    // Only root may give a file away, but anyone may keep its group.
    if (exists && fchown(file.get(), old.st_uid, old.st_gid) < 0) {
      std::ignore = fchown(file.get(), static_cast<uid_t>(-1), old.st_gid);
    }
    if (exists) checked(fchmod(file.get(), old.st_mode & 0777));
    fill(sink_to(file.get()));
    checked(fsync(file.get()));
    if (nameless >= 0) {
      const std::string self = sentence("/proc/self/fd/", nameless);
      checked(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW));
    }
    checked(rename(draft.c_str(), target.c_str()));
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace telemat::formats
