/* The BPF programs that watch execs, moves and samples, on the real kernel. */
#include "check.h"

#include <bpf/libbpf.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "bpf/copier.h"
#include "process/procfs.h"
#include "process/table.h"

#define PROGRAM "/bin/true"
#define NOBODY 65534

static struct {
	struct copier *copier;
	const struct process_watch *watch;
	struct file_set files;
	struct process_table *table;
} fixture;

static void start(void)
{
	struct stat space;
	struct error err;

	if (geteuid() != 0)
		SKIP_BECAUSE("loading BPF needs root");
	if (located_host_mount() == 0 || stat("/proc/self/ns/pid", &space) < 0 ||
	    space.st_ino != 0xEFFFFFFC)
		SKIP_BECAUSE("the root is no local disk, or this is a container");
	if (copier_new(64 * KIB, 1, &(struct exclusion){ 0 }, NULL, &fixture.copier, &err) < 0)
		SKIP_BECAUSE(err.message);
	fixture.watch = copier_start_watch(fixture.copier, NULL);
	REQUIRE(fixture.watch);
	file_set_init(&fixture.files, &(struct file_source){ .host_mount = located_host_mount(),
							     .familiar = fixture.watch->familiar });
	REQUIRE(process_table_new(&(struct process_options){ .files = &fixture.files },
				  &fixture.table) == 0);
}

static int tear_down(UNUSED void **state)
{
	process_table_free(fixture.table);
	file_set_deinit(&fixture.files);
	copier_freep(&fixture.copier);
	memset(&fixture, 0, sizeof(fixture));
	return 0;
}

/* The child's note of that kind. Other processes have theirs too, so it is read as they come. */
static struct watch_note note_of(int (*prepare)(void), enum watch_note_kind kind)
{
	struct watch_note found = { 0 };
	pid_t child = fork();
	int status = 0;

	REQUIRE(child >= 0);
	if (child == 0) {
		if (!prepare || prepare() == 0)
			execl(PROGRAM, PROGRAM, NULL);
		_exit(EXIT_FAILURE);
	}
	for (bool has_ended = false; !has_ended;) {
		poll(&(struct pollfd){ fixture.watch->fd, POLLIN, 0 }, 1, 1);
		has_ended = waitpid(child, &status, WNOHANG) == child;
		fixture.watch->deliver(fixture.watch->userdata, fixture.table);
		for (size_t i = 0; i < fixture.table->n_notes; i++)
			if (fixture.table->notes[i].pid == (uint32_t)child &&
			    fixture.table->notes[i].kind == kind)
				found = fixture.table->notes[i];
		process_table_retire_notes(fixture.table, UINT64_MAX);
	}
	if (status != 0)
		SKIP_BECAUSE("this machine does not allow that");
	assert_int_equal(found.pid, child);
	return found;
}

static int become_nobody(void)
{
	return setuid(NOBODY);
}

static int leave_namespace(void)
{
	return unshare(CLONE_NEWNS);
}

/* Where /usr is merged, the program and its libraries have the same paths there. */
static int change_root(void)
{
	return chroot("/usr");
}

/* A task that is written to its own cgroup counts as moved. */
static int join_own_cgroup(void)
{
	static const char *const hierarchies[] = { "", "/systemd", "/unified" };
	bool is_legacy;
	AUTO_FREE char *cgroup = procfs_cgroup(getpid(), &is_legacy);

	for (size_t i = 0; cgroup && i < ARRAY_SIZE(hierarchies); i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "/sys/fs/cgroup%s%s/cgroup.procs", hierarchies[i],
			 cgroup);

		AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

		if (fd >= 0)
			return file_write_all(fd, "0", 1);
	}
	return -1;
}

static void test_only_a_listed_program_under_the_hosts_root_is_familiar(UNUSED void **state)
{
	AUTO_CLOSE int fd = open(PROGRAM, O_PATH | O_CLOEXEC);
	struct located program;

	start();
	REQUIRE(located_describe(fd, 0, &program));
	if (program.mount != located_host_mount())
		SKIP_BECAUSE(PROGRAM " is not on the host's root mount");

	struct watch_note note = note_of(NULL, WATCH_EXEC);

	assert_true(note.is_on_host && !note.is_familiar);
	fixture.watch->familiar->inodes[HELD_FILES_MAX - 1] = program.identity.inode;
	note = note_of(become_nobody, WATCH_EXEC);
	assert_true(note.is_on_host && note.is_familiar);
	assert_int_equal(note.uid, NOBODY);
	note = note_of(leave_namespace, WATCH_EXEC);
	assert_false(note.is_on_host || note.is_familiar);
	note = note_of(change_root, WATCH_EXEC);
	assert_false(note.is_on_host || note.is_familiar);
}

static void test_a_move_is_told(UNUSED void **state)
{
	start();
	assert_false(note_of(join_own_cgroup, WATCH_MOVE).is_familiar);
}

/* No event samples here, so all of the time is theirs. */
static void test_their_time_is_counted(UNUSED void **state)
{
	start();
	note_of(NULL, WATCH_EXEC);
	assert_in_range(*copier_descriptors(fixture.copier)->spent_nsec, 1, 3600 * NSEC_PER_SEC);
}

static int find_sample_note(void *found, void *data, UNUSED size_t size)
{
	const struct watch_note *note = data;

	if (note->kind == WATCH_SAMPLE && note->pid == (uint32_t)getpid())
		*(bool *)found = !note->is_familiar;
	return 0;
}

/* Whether a note comes within that much work. */
static bool work_is_told(struct ring_buffer *notes, bool *found, clock_t msec)
{
	clock_t end = clock() + msec * (CLOCKS_PER_SEC / 1000);

	for (*found = false; !*found && clock() < end;)
		(void)ring_buffer__consume(notes);
	return *found;
}

static void settle(struct ring_buffer *notes, bool *found)
{
	for (int turn = 0; work_is_told(notes, found, 150); turn++)
		REQUIRE(turn < 50);
}

static void test_a_sample_is_told_only_if_code_may_be_new(UNUSED void **state)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = NSEC_PER_MSEC,
	};
	bool found;

	start();

	AUTO_CLOSE int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	struct ring_buffer *notes =
		ring_buffer__new(fixture.watch->fd, find_sample_note, &found, NULL);

	REQUIRE(event >= 0 && notes);
	REQUIRE(ioctl(event, PERF_EVENT_IOC_SET_BPF,
		      copier_descriptors(fixture.copier)->program_fd) == 0);
	assert_true(work_is_told(notes, &found, 5000));
	settle(notes, &found);

	void *code = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(code != MAP_FAILED);
	assert_true(work_is_told(notes, &found, 5000));
	settle(notes, &found);

	/* The first use of a page is a fault. */
	assert_int_equal(*(volatile char *)code, 0);
	assert_true(work_is_told(notes, &found, 5000));
	munmap(code, 1);
	ring_buffer__free(notes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(
			test_only_a_listed_program_under_the_hosts_root_is_familiar, tear_down),
		cmocka_unit_test_teardown(test_a_move_is_told, tear_down),
		cmocka_unit_test_teardown(test_their_time_is_counted, tear_down),
		cmocka_unit_test_teardown(test_a_sample_is_told_only_if_code_may_be_new, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
