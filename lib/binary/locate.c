#include "binary/locate.h"

#include <inttypes.h>
#include <link.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"

#define PERF_BUILD_ID_DIGITS 40
#define MD5_DIGITS 32

enum live_route {
	LIVE_MAP_FILES, /* the only one to a deleted library, but it needs a capability */
	LIVE_OWN_ROOT,
	LIVE_EXE,
	LIVE_HOST_ROOT, /* once the process is gone; our own view may be a sandbox */
	LIVE_PLAIN,
	LIVE_PARENT_MAP_FILES, /* a fork inherits mappings */
	LIVE_PARENT_ROOT,
	LIVE_NEIGHBOUR_ROOT, /* what a runtime starts in a container has its parent outside */
	LIVE_ROUTES,
};

enum recorded_route {
	RECORDED_SYMFS,
	RECORDED_SYMFS_FLAT,
	RECORDED_SYMFS_CACHE,
	RECORDED_PLAIN,
	RECORDED_PERF_CACHE,
	RECORDED_SYSTEM_LINK,
	RECORDED_ROUTES,
};

/* A process that is in the cgroup now, or 0. */
static uint32_t cgroup_member(const char *cgroup)
{
	static const char *const hierarchies[] = { "", "/systemd", "/unified" };
	uint32_t pid = 0;

	/* Paths outside our cgroup namespace start with "/..". */
	if (!cgroup || strlen(cgroup) <= 1 || startswith(cgroup, "/.."))
		return 0;
	for (size_t i = 0; pid == 0 && i < ARRAY_SIZE(hierarchies); i++) {
		char path[PATH_MAX], line[16];

		if (snprintf(path, sizeof(path), "/sys/fs/cgroup%s%s/cgroup.procs", hierarchies[i],
			     cgroup) < PATH_MAX &&
		    file_read_line(AT_FDCWD, path, line, sizeof(line)) >= 0)
			pid = strtoul(line, NULL, 10);
	}
	return pid;
}

static int mapping_path(uint32_t pid, const struct loader_request *request, char path[PATH_MAX])
{
	if (pid == 0)
		return 0;
	return snprintf(path, PATH_MAX, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid,
			request->start, request->end);
}

static int rooted_path(uint32_t pid, const struct loader_request *request, char path[PATH_MAX])
{
	return pid == 0 ? 0 : snprintf(path, PATH_MAX, "/proc/%u/root/%s", pid, request->path);
}

/* All these return the path's length, as snprintf() does, or 0 if the route does not apply. */
static int live_path(const struct loader_request *request, unsigned route, char path[PATH_MAX])
{
	switch (route) {
	case LIVE_MAP_FILES:
		return mapping_path(request->pid, request, path);
	case LIVE_OWN_ROOT:
		return rooted_path(request->pid, request, path);
	case LIVE_EXE:
		return snprintf(path, PATH_MAX, "/proc/%u/exe", request->pid);
	case LIVE_HOST_ROOT:
		return rooted_path(1, request, path);
	case LIVE_PARENT_MAP_FILES:
		return mapping_path(request->parent, request, path);
	case LIVE_PARENT_ROOT:
		return rooted_path(request->parent, request, path);
	case LIVE_NEIGHBOUR_ROOT:
		return rooted_path(cgroup_member(request->cgroup), request, path);
	default:
		return snprintf(path, PATH_MAX, "%s", request->path);
	}
}

/* perf keeps a copy as FOLDER/.build-id/ab/cdef/elf, under the id without its padding. */
static int cache_path(const char *folder, const char *id, char path[PATH_MAX])
{
	int digits = strlen(id);

	if (!folder)
		return 0;
	if (digits == PERF_BUILD_ID_DIGITS && endswith(id, "00000000"))
		digits = endswith(id, "000000000000000000000000") ? MD5_DIGITS / 2 : MD5_DIGITS;
	return snprintf(path, PATH_MAX, "%s/.build-id/%.2s/%.*s/elf", folder, id, digits - 2,
			id + 2);
}

static int recorded_path(const struct loader_request *request, const char *debug_home,
			 unsigned route, char path[PATH_MAX])
{
	const char *id = request->build_id, *slash = strrchr(request->path, '/');

	if (!id || strlen(id) < 4 || id[strspn(id, "0123456789abcdef")] != '\0')
		return 0;
	switch (route) {
	case RECORDED_SYMFS:
		return request->symfs
			       ? snprintf(path, PATH_MAX, "%s/%s", request->symfs, request->path)
			       : 0;
	case RECORDED_SYMFS_FLAT:
		return request->symfs && slash
			       ? snprintf(path, PATH_MAX, "%s%s", request->symfs, slash)
			       : 0;
	case RECORDED_SYMFS_CACHE:
		return cache_path(request->symfs, id, path);
	case RECORDED_PLAIN:
		return snprintf(path, PATH_MAX, "%s", request->path);
	case RECORDED_PERF_CACHE:
		return cache_path(debug_home, id, path);
	default:
		return snprintf(path, PATH_MAX, "/usr/lib/.build-id/%.2s/%s", id, id + 2);
	}
}

/*
 * Images such as squashfs are often built with frozen times, so that a file in the next version has
 * all the same numbers. Its start tells them apart: that is where the build id is.
 */
static void add_fingerprint(struct located *file)
{
	if (file->identity.changed_nsec % NSEC_PER_SEC == 0)
		file->identity.fingerprint = located_fingerprint(file->fd);
}

/* Inode numbers are reused at once. These file systems tell, and opening on them cannot hang. */
static bool generation_differs(int fd, uint32_t file_system, uint64_t expected)
{
	long generation = 0;

	if (expected == 0 || (file_system != EXT4_SUPER_MAGIC && file_system != XFS_SUPER_MAGIC &&
			      file_system != BTRFS_SUPER_MAGIC && file_system != F2FS_SUPER_MAGIC))
		return false;

	AUTO_CLOSE int opened = located_reopen(fd);

	return opened >= 0 && ioctl(opened, FS_IOC_GETVERSION, &generation) == 0 &&
	       (uint32_t)generation != (uint32_t)expected;
}

/*
 * The modification time can be set back, so the change time decides, unless deletion explains it.
 * While the file is still mapped, a chmod or a rename may explain it too: whatever it holds is what
 * the process runs. A time in the future says that the clock was wrong, and nothing about the file.
 */
static bool written_since(const struct located *file, int64_t mapped_usec, bool still_mapped)
{
	int64_t changed = file->identity.changed_nsec / NSEC_PER_USEC;
	int64_t modified = file->identity.modified_nsec / NSEC_PER_USEC;

	if (mapped_usec == 0 || changed <= mapped_usec || changed > wall_usec())
		return false;
	return (file->links > 0 && !still_mapped) || modified > mapped_usec;
}

/*
 * Before Linux 6.8, a mapping on overlayfs has the numbers of the layer's own file. stat() gives
 * others if the file was copied up, or with xino. A mapping of our own tells them.
 */
static bool maps_as_requested(const struct loader_request *request, int fd)
{
	AUTO_CLOSE int opened = located_reopen(fd);
	void *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, opened, 0);

	if (page == MAP_FAILED)
		return false;

	AUTO_FCLOSE FILE *maps = fopen("/proc/self/maps", "re");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	uint64_t inode = 0;
	uint32_t major = 0, minor = 0;
	bool found = false;

	while (!found && maps && getline(&line, &capacity, maps) > 0)
		found = strtoull(line, NULL, 16) == (uintptr_t)page &&
			sscanf(line, "%*s %*s %*s %x:%x %" SCNu64, &major, &minor, &inode) == 3;
	munmap(page, 1);
	return found && major == request->major && minor == request->minor &&
	       inode == request->inode;
}

static bool is_mapped_file(const struct loader_request *request, const struct located *file,
			   unsigned route)
{
	bool still_mapped = route == LIVE_MAP_FILES || route == LIVE_EXE;
	struct statfs file_system;

	if (written_since(file, request->mapped_usec, still_mapped) ||
	    fstatfs(file->fd, &file_system) < 0)
		return false;

	uint32_t type = file_system.f_type;

	if (file->identity.inode != request->inode)
		return type == OVERLAYFS_SUPER_MAGIC && maps_as_requested(request, file->fd);
	/* These two give stat() the device of a layer or a subvolume, and a mapping another. */
	if (file->identity.device != makedev(request->major, request->minor) &&
	    type != OVERLAYFS_SUPER_MAGIC && type != BTRFS_SUPER_MAGIC)
		return false;
	return !generation_differs(file->fd, type, request->generation);
}

bool locate_file(const struct loader_request *request, const char *debug_home, unsigned *route,
		 struct located *ret)
{
	bool is_live = request->pid != 0;

	while (*route < (is_live ? LIVE_ROUTES : RECORDED_ROUTES)) {
		char path[PATH_MAX];
		struct located file;
		int length = is_live ? live_path(request, *route, path)
				     : recorded_path(request, debug_home, *route, path);

		++*route;
		if (length <= 0 || length >= PATH_MAX)
			continue;

		/* O_PATH, because really opening a device or a FIFO has effects. */
		AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);

		if (fd >= 0 && located_describe(fd, 0, &file) &&
		    (!is_live || is_mapped_file(request, &file, *route - 1))) {
			add_fingerprint(&file);
			*ret = file;
			ret->fd = TAKE_FD(fd);
			return true;
		}
	}
	return false;
}

int locate_vdso(void)
{
	const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);

	/* The kernel maps the whole file, which ends with its section headers. */
	if (!header || fd < 0 ||
	    file_write_all(fd, header, header->e_shoff + header->e_shnum * header->e_shentsize) < 0)
		return -1;
	return TAKE_FD(fd);
}

bool build_id_matches(const char *actual, const char *recorded)
{
	size_t length = strlen(actual);

	if (length == 0 || strlen(recorded) != PERF_BUILD_ID_DIGITS)
		return length > 0 && streq(actual, recorded);
	length = MIN(length, PERF_BUILD_ID_DIGITS);
	return strncmp(actual, recorded, length) == 0 &&
	       recorded[length + strspn(recorded + length, "0")] == '\0';
}
