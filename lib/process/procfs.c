#include "process/procfs.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"

struct proc_path {
	char text[64];
};

static struct proc_path thread_path(uint32_t pid, uint32_t tid, const char *name)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%u/task/%u/%s", pid, tid, name);
	return path;
}

static char *read_thread_file(uint32_t pid, uint32_t tid, const char *name)
{
	char *text = NULL;

	(void)file_read(AT_FDCWD, thread_path(pid, tid, name).text, MIB, &text, NULL);
	return text;
}

static void list_ids(const char *path, procfs_id_fn visit, void *userdata)
{
	AUTO_CLOSEDIR DIR *folder = opendir(path);

	for (struct dirent *entry; folder && (entry = readdir(folder));) {
		char *end;
		unsigned long id = strtoul(entry->d_name, &end, 10);

		if (id > 0 && *end == '\0')
			visit(userdata, id);
	}
}

void procfs_processes(procfs_id_fn visit, void *userdata)
{
	list_ids("/proc", visit, userdata);
}

void procfs_threads(uint32_t pid, procfs_id_fn visit, void *userdata)
{
	struct proc_path path;

	snprintf(path.text, sizeof(path.text), "/proc/%u/task", pid);
	list_ids(path.text, visit, userdata);
}

/* A number and the character after it. Every mapping of the machine has six, too many for sscanf().
 */
static bool take_number(char **text, int base, char separator, uint64_t *ret)
{
	char *end;
	uint64_t number = strtoull(*text, &end, base);

	if (end == *text || (*end != separator && *end != '\0'))
		return false;
	*text = end + (*end != '\0');
	*ret = number;
	return true;
}

bool procfs_parse_mapping(char *line, struct sideband_mmap *ret)
{
	uint64_t start, end, offset, major, minor, inode;

	line[strcspn(line, "\n")] = '\0';
	if (!take_number(&line, 16, '-', &start) || !take_number(&line, 16, ' ', &end) ||
	    strcspn(line, " ") != 4)
		return false;

	const char *permissions = line;

	line += 4;
	if (!take_number(&line, 16, ' ', &offset) || !take_number(&line, 16, ':', &major) ||
	    !take_number(&line, 16, ' ', &minor) || !take_number(&line, 10, ' ', &inode))
		return false;
	*ret = (struct sideband_mmap){
		.start = start,
		.size = end - start,
		.offset = offset,
		.major = major,
		.minor = minor,
		.inode = inode,
		.executable = permissions[2] == 'x',
		.flags = permissions[3] == 's' ? MAP_SHARED : MAP_PRIVATE,
		.path = line + strspn(line, " "),
	};
	return true;
}

bool procfs_mappings(uint32_t pid, uint32_t tid, procfs_mapping_fn visit, void *userdata)
{
	AUTO_FCLOSE FILE *file = fopen(thread_path(pid, tid, "maps").text, "re");
	AUTO_FREE char *line = NULL;
	struct sideband_mmap mmap;
	size_t capacity = 0;
	bool any = false;

	while (file && getline(&line, &capacity, file) > 0) {
		if (procfs_parse_mapping(line, &mmap))
			visit(userdata, &mmap);
		any = true;
	}
	return any;
}

char *procfs_exe(uint32_t pid, uint32_t tid)
{
	char target[PATH_MAX];
	ssize_t length = readlink(thread_path(pid, tid, "exe").text, target, sizeof(target));

	return length > 0 ? strndup(target, length) : NULL;
}

bool procfs_runs_no_program(uint32_t pid)
{
	char path[32], first;
	struct stat threads;

	snprintf(path, sizeof(path), "/proc/%u/exe", pid);
	if (readlink(path, &first, 1) >= 0 || errno != ENOENT)
		return false;
	/* Other threads may outlive the main one. Each adds to the folder's two links. */
	snprintf(path, sizeof(path), "/proc/%u/task", pid);
	return stat(path, &threads) == 0 && threads.st_nlink <= 3;
}

char *procfs_comm(uint32_t pid, uint32_t tid)
{
	char *name = read_thread_file(pid, tid, "comm");

	/* Only the last newline is the file's: the name may hold others. */
	if (name && endswith(name, "\n"))
		name[strlen(name) - 1] = '\0';
	/* A kernel worker's name ends in the queue that it serves at this moment only. */
	if (name && startswith(name, "kworker/") && !startswith(name, "kworker/R-"))
		name[strcspn(name, "-+")] = '\0';
	return name;
}

const char *procfs_parse_cgroup(char *text, bool *ret_is_legacy)
{
	const char *unified = NULL, *legacy = NULL;

	for (char *line = text, *end; line; line = end) {
		end = strchr(line, '\n');
		if (end)
			*end++ = '\0';

		const char *controllers = strchrnul(line, ':');

		unified = startswith(line, "0::") ?: unified;
		legacy = startswith(controllers, ":name=systemd:") ?: legacy;
	}
	/* systemd keeps the two alike, but older container runtimes know only the legacy one. */
	*ret_is_legacy = legacy && (!unified || (!streq(legacy, "/") && !streq(legacy, unified)));
	return *ret_is_legacy ? legacy : unified;
}

char *procfs_cgroup(uint32_t pid, bool *ret_is_legacy)
{
	AUTO_FREE char *text = read_thread_file(pid, pid, "cgroup");
	const char *path = text ? procfs_parse_cgroup(text, ret_is_legacy) : NULL;

	return path ? strdup(path) : NULL;
}

uint32_t procfs_uid(uint32_t pid)
{
	/* The kernel escapes newlines in the name that comes before this line. */
	static const char label[] = "\nUid:";
	AUTO_FREE char *text = read_thread_file(pid, pid, "status");
	const char *line = text ? strstr(text, label) : NULL;

	return line ? strtoul(line + strlen(label), NULL, 10) : ID_UNKNOWN;
}
