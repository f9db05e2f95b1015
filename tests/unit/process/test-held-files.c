/* Real files and the real loader, with made-up records. */
#include "check.h"

#include <poll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "binary/locate.h"
#include "process/table.h"

#define GONE 5000000 /* above every real pid */

enum file {
	PROGRAM,
	LIBRARY,
	REWRITTEN,
	DELETED,
	REWRITTEN_AND_DELETED,
	REBUILT,
	FRESH,
	N_FILES
};

static struct {
	char paths[N_FILES][64];
	struct stat status[N_FILES];
	struct loader *loader;
	struct familiar_programs familiar;
	struct file_set files;
	struct process_table *table;
	uint32_t pid;
} fixture;

static const struct timespec long_ago[2] = { { .tv_sec = 1000 }, { .tv_sec = 1000 } };

/* They are copies of this program. Only time makes a change time old, so all tests share them. */
static int make_files(UNUSED void **state)
{
	AUTO_FREE char *bytes = NULL;
	size_t size = 0;

	REQUIRE(file_read(AT_FDCWD, "/proc/self/exe", 256 * MIB, &bytes, &size) == 0);
	for (enum file file = 0; file < N_FILES; file++) {
		snprintf(fixture.paths[file], sizeof(fixture.paths[file]),
			 "/var/tmp/pmud-held-XXXXXX");

		AUTO_CLOSE int fd = mkostemp(fixture.paths[file], O_CLOEXEC);

		REQUIRE(fd >= 0 && file_write_all(fd, bytes, size) == 0);
		REQUIRE(file == FRESH || futimens(fd, long_ago) == 0);
		REQUIRE(fstat(fd, &fixture.status[file]) == 0);
	}
	usleep(2100 * USEC_PER_MSEC);
	return 0;
}

static int remove_files(UNUSED void **state)
{
	for (enum file file = 0; file < N_FILES; file++)
		unlink(fixture.paths[file]);
	return 0;
}

static int set_up(UNUSED void **state)
{
	struct loader_request request = { .path = fixture.paths[PROGRAM],
					  .pid = GONE,
					  .major = major(fixture.status[PROGRAM].st_dev),
					  .minor = minor(fixture.status[PROGRAM].st_dev),
					  .inode = fixture.status[PROGRAM].st_ino };
	struct located file;

	/* Whichever mount the loader reaches them through stands for the host's. */
	REQUIRE(locate_file(&request, NULL, &(unsigned){ 0 }, &file));
	close(file.fd);
	REQUIRE(loader_new(&(struct loader_options){ .open_timeout_usec = USEC_PER_MINUTE },
			   &fixture.loader, NULL) == 0);
	file_set_init(&fixture.files, &(struct file_source){ .loader = fixture.loader,
							     .host_mount = file.mount,
							     .familiar = &fixture.familiar });
	REQUIRE(process_table_new(
			&(struct process_options){ .files = &fixture.files, .live = true },
			&fixture.table) == 0);
	return 0;
}

static int tear_down(UNUSED void **state)
{
	process_table_free(fixture.table);
	file_set_deinit(&fixture.files);
	loader_free(fixture.loader);
	return 0;
}

static void apply(struct sideband record)
{
	record.pid = record.tid = fixture.pid;
	record.time = record.time ?: monotonic_nsec();
	process_table_apply(fixture.table, &record);
}

/* The time 0 is now. */
static void apply_mapping(enum file file, uint64_t time)
{
	const struct stat *status = &fixture.status[file];

	apply((struct sideband){
		.kind = SIDEBAND_MMAP,
		.time = time,
		.mmap = { .path = fixture.paths[file],
			  .start = (file + 1) * MIB,
			  .size = MIB,
			  .executable = true,
			  .major = major(status->st_dev),
			  .minor = minor(status->st_dev),
			  .inode = status->st_ino },
	});
}

/* Ends a round with that mapping. Returns whether the loader was spared. */
static bool map(enum file file)
{
	apply_mapping(file, 0);

	bool was_spared = fixture.files.loading.count == 0;

	while (fixture.files.loading.count > 0) {
		poll(&(struct pollfd){ loader_fd(fixture.loader), POLLIN, 0 }, 1, -1);
		file_set_poll(&fixture.files);
	}
	file_set_end_sharing(&fixture.files);
	return was_spared;
}

static bool has_tables(enum file file)
{
	const struct process *process = table_find_process(fixture.table, fixture.pid);

	return address_space_find(process->space, (file + 1) * MIB)->file->has_tables;
}

static bool is_familiar(void)
{
	for (size_t i = 0; i < HELD_FILES_MAX; i++)
		if (fixture.familiar.inodes[i] == fixture.status[PROGRAM].st_ino)
			return true;
	return false;
}

static bool is_alert(void)
{
	return process_table_is_alert(fixture.table, monotonic_nsec());
}

/* Ends the last process, and starts the program in a new one. */
static void run(void)
{
	uint64_t now = monotonic_nsec();

	apply((struct sideband){ .kind = SIDEBAND_EXIT });
	fixture.pid = MAX(fixture.pid + 1, GONE);
	process_table_add_note(fixture.table, &(struct watch_note){ .time = now,
								    .pid = fixture.pid,
								    .kind = WATCH_EXEC,
								    .is_on_host = true,
								    .is_familiar = is_familiar(),
								    .uid = 77 });
	apply((struct sideband){
		.kind = SIDEBAND_COMM, .time = now, .comm = { .name = "program", .exec = true } });
	map(PROGRAM);
}

static void make_familiar(void)
{
	run();
	assert_false(is_familiar());
	run();
	assert_true(is_familiar());
}

static void test_a_lasting_file_is_opened_once(UNUSED void **state)
{
	run();
	assert_false(map(LIBRARY));
	assert_false(map(FRESH));
	run();
	assert_true(map(LIBRARY));
	assert_true(has_tables(LIBRARY));
	assert_false(map(FRESH));
	assert_true(has_tables(FRESH));
}

static void test_a_rewritten_file_is_noticed_despite_its_size_and_date(UNUSED void **state)
{
	AUTO_CLOSE int fd = open(fixture.paths[REWRITTEN], O_WRONLY | O_CLOEXEC);

	run();
	map(REWRITTEN);
	assert_true(map(REWRITTEN));
	REQUIRE(write(fd, "text", 4) == 4 && futimens(fd, long_ago) == 0);
	assert_false(map(REWRITTEN));
	assert_false(has_tables(REWRITTEN));
}

static void test_a_deleted_file_keeps_its_names_until_the_sweep(UNUSED void **state)
{
	run();
	map(DELETED);
	REQUIRE(unlink(fixture.paths[DELETED]) == 0);
	run();
	assert_true(map(DELETED));
	assert_true(has_tables(DELETED));

	held_files_sweep(&fixture.files.held, monotonic_nsec());
	assert_int_equal(fixture.files.held.files.count, 1);
	assert_true(is_familiar());
	held_files_sweep(&fixture.files.held, monotonic_nsec() + 3600 * NSEC_PER_SEC);
	assert_int_equal(fixture.files.held.files.count, 0);
	assert_false(is_familiar());
}

static void test_deletion_does_not_hide_a_rewrite(UNUSED void **state)
{
	const char *path = fixture.paths[REWRITTEN_AND_DELETED];
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	run();
	map(REWRITTEN_AND_DELETED);
	assert_true(map(REWRITTEN_AND_DELETED));
	REQUIRE(write(fd, "text", 4) == 4 && futimens(fd, long_ago) == 0 && unlink(path) == 0);
	map(REWRITTEN_AND_DELETED);
	assert_false(has_tables(REWRITTEN_AND_DELETED));
}

static void test_a_file_written_between_two_mappings_of_a_round_names_the_later(UNUSED void **state)
{
	run();
	REQUIRE(utimensat(AT_FDCWD, fixture.paths[REBUILT], NULL, 0) == 0);
	apply_mapping(REBUILT, monotonic_nsec() - NSEC_PER_SEC);
	map(REBUILT);
	assert_true(has_tables(REBUILT));
}

static void test_only_a_strange_process_makes_the_table_alert(UNUSED void **state)
{
	make_familiar();
	assert_true(process_table_is_alert(
		fixture.table, table_find_process(fixture.table, fixture.pid)->executed));
	run();
	assert_false(is_alert());
	assert_int_equal(table_find_process(fixture.table, fixture.pid)->uid, 77);

	uint64_t before = monotonic_nsec();

	map(LIBRARY);
	assert_true(process_table_is_alert(fixture.table, before));
	run();
	map(LIBRARY);
	assert_false(is_alert());
}

static void test_a_program_that_loads_new_files_stays_strange(UNUSED void **state)
{
	make_familiar();
	map(FRESH);
	assert_false(is_familiar());
	run();
	assert_false(is_familiar());
}

static void test_a_program_that_compiles_code_stays_strange(UNUSED void **state)
{
	make_familiar();
	apply((struct sideband){
		.kind = SIDEBAND_MMAP,
		.mmap = { .path = "//anon", .start = 64 * MIB, .size = MIB, .executable = true } });
	assert_false(is_familiar());
	run();
	assert_false(is_familiar());
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_a_lasting_file_is_opened_once),
		TEST(test_a_rewritten_file_is_noticed_despite_its_size_and_date),
		TEST(test_a_deleted_file_keeps_its_names_until_the_sweep),
		TEST(test_deletion_does_not_hide_a_rewrite),
		TEST(test_a_file_written_between_two_mappings_of_a_round_names_the_later),
		TEST(test_only_a_strange_process_makes_the_table_alert),
		TEST(test_a_program_that_loads_new_files_stays_strange),
		TEST(test_a_program_that_compiles_code_stays_strange),
	};

	if (binary_helper_requested(argc, argv))
		binary_helper_main();
	return cmocka_run_group_tests(tests, make_files, remove_files);
}
