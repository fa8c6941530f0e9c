// Reading and replacing the tokens file.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "server/store/roster.h"

namespace telemat {
namespace {

constexpr std::size_t kLargestSettingsFile = std::size_t{16} << 20;

Status settings_failure(const char* verb, const std::filesystem::path& file) {
  const std::string why = std::generic_category().message(errno);
  return error(reason::kDiskError, "cannot ", verb, " ", quote(file.string()), ": ", why);
}

StatusOr<Roster> parse_roster_of(const std::filesystem::path& file, const std::string& text) {
  StatusOr<Roster> roster = parse_roster(text);
  if (roster.ok()) return roster;
  return in_context("cannot use " + quote(file.string()), roster.status());
}

/// A file that root rewrites must stay readable by the server's own user.
bool keep_owner(int descriptor, const std::filesystem::path& original) {
  struct stat facts{};
  return geteuid() != 0 || stat(original.c_str(), &facts) != 0 ||
         fchown(descriptor, facts.st_uid, facts.st_gid) == 0;
}

Status replace_roster_file(const std::filesystem::path& file, std::string_view text) {
  const std::filesystem::path draft = file.string() + ".new";
  unlink(draft.c_str());
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return settings_failure("create", draft);
  const absl::Cleanup tidy = [&] {
    close(descriptor);
    unlink(draft.c_str());
  };
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0) return settings_failure("write", draft);
    text.remove_prefix(written);
  }
  if (!keep_owner(descriptor, file) || fchmod(descriptor, 0600) != 0 || fsync(descriptor) != 0) {
    return settings_failure("write", draft);
  }
  if (rename(draft.c_str(), file.c_str()) != 0) return settings_failure("replace", file);
  // The change is made by now, so a folder that cannot be synced is no reason to deny it.
  if (const int folder = open(file.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::string> read_settings_file(const std::filesystem::path& file) {
  // Without O_NONBLOCK, opening a pipe would wait for ever.
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return settings_failure("read", file);
  const absl::Cleanup tidy = [&] { close(descriptor); };
  struct stat facts{};
  if (fstat(descriptor, &facts) != 0) return settings_failure("read", file);
  if (!S_ISREG(facts.st_mode) || std::cmp_greater(facts.st_size, kLargestSettingsFile)) {
    return error(reason::kBadValue, quote(file.string()), " is not a regular file of at most ",
                 format_bytes(kLargestSettingsFile));
  }
  std::string text(facts.st_size, '\0');
  for (std::size_t size = 0; size < text.size();) {
    const ssize_t count = read(descriptor, text.data() + size, text.size() - size);
    if (count < 0) return settings_failure("read", file);
    if (count == 0) text.resize(size);
    size += count;
  }
  return text;
}

StatusOr<Roster> read_roster(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, read_settings_file(file));
  return parse_roster_of(file, text);
}

Status update_roster(const std::filesystem::path& file,
                     const std::function<Status(Roster&)>& change) {
  // A link stays a link, and every path to the file leads to the same lock.
  std::error_code failure;
  const std::filesystem::path real =
      std::filesystem::weakly_canonical(std::filesystem::absolute(file, failure), failure);
  if (failure || !real.has_filename() || std::filesystem::is_directory(real, failure)) {
    return error(reason::kBadValue, quote(file.string()), " is not the path of a file");
  }
  // The file itself is replaced, so a lock on it would be left behind.
  const std::filesystem::path lock_file = real.string() + ".lock";
  int lock = open(lock_file.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const bool created = lock >= 0;
  if (!created && errno == EEXIST) lock = open(lock_file.c_str(), O_RDWR | O_CLOEXEC);
  if (lock < 0) return settings_failure("open", lock_file);
  const absl::Cleanup unlock = [&] { close(lock); };
  if ((created && !keep_owner(lock, real)) || flock(lock, LOCK_EX) != 0) {
    return settings_failure("lock", lock_file);
  }

  Roster roster;
  if (access(real.c_str(), F_OK) == 0 || errno != ENOENT) {
    ASSIGN_OR_RETURN(const std::string text, read_settings_file(real));
    if (!text.empty()) {
      ASSIGN_OR_RETURN(roster, parse_roster_of(file, text));
    }
  }
  RETURN_IF_ERROR(change(roster));
  return replace_roster_file(real, roster_text(roster));
}

}  // namespace telemat
