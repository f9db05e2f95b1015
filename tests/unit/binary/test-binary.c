#include <dlfcn.h>
#include <link.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/auxv.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "binary/loader.h"
#include "binary/tables.h"
#include "scratch.h"

#define BUILD_ID "00112233445566778899aabbccddeeff"
#define AUTO_BINARY CLEANUP(binary_unrefp) struct binary
#define AUTO_LOADER CLEANUP(loader_freep) struct loader

static struct loader *make_loader(const char *cache, uint64_t cache_size)
{
	struct loader_options options = { cache, cache_size, 60 * USEC_PER_SEC, NULL };
	struct loader *loader = NULL;

	REQUIRE(loader_new(&options, &loader, NULL) == 0);
	return loader;
}

static char *read_fixture(const char *name, size_t *ret_size)
{
	char path[PATH_MAX], *bytes = NULL;

	snprintf(path, sizeof(path), "%s/tests/unit/binary/lib%s.so", getenv("PMUD_BUILD"), name);
	REQUIRE(file_read(AT_FDCWD, path, 16 * MIB, &bytes, ret_size) == 0);
	return bytes;
}

static void copy_fixture(const char *name, const char *path)
{
	size_t size = 0;
	AUTO_FREE char *bytes = read_fixture(name, &size);

	write_file(path, bytes, size);
}

static struct loader_request live_request(const char *path)
{
	struct stat status;

	REQUIRE(stat(path, &status) == 0);
	return (struct loader_request){ .path = path,
					.pid = getpid(),
					.major = major(status.st_dev),
					.minor = minor(status.st_dev),
					.inode = status.st_ino,
					.mapped_usec = wall_usec() };
}

static struct binary *load(struct loader *loader, struct loader_request request)
{
	struct binary *binary = NULL;

	REQUIRE(loader_load(loader, &request, &binary) == 0);
	return binary;
}

static bool is_read(struct loader *loader, struct loader_request request)
{
	AUTO_BINARY *binary = load(loader, request);

	return !(binary_info(binary)->flags & OBJECT_FILE_OFFSETS);
}

static uint64_t elf_address(void *library, const void *pointer)
{
	struct link_map *map = NULL;

	REQUIRE(pointer && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0);
	return (uintptr_t)pointer - map->l_addr;
}

static const char *name_at(const struct binary *binary, uint64_t address)
{
	return binary_function(binary, address).name ?: "";
}

static void check_names(const char *fixture, bool is_stripped)
{
	AUTO_LOADER *loader = make_loader(NULL, 0);

	copy_fixture(fixture, "lib.so");

	AUTO_BINARY *binary = load(loader, live_request("lib.so"));
	void *library = dlopen("./lib.so", RTLD_NOW);

	REQUIRE(library);

	void *(*hidden_address)(void) = dlsym(library, "hidden_address");
	uint64_t hidden = elf_address(library, hidden_address());
	uint64_t outer = elf_address(library, dlsym(library, "outer"));
	uint64_t counters = elf_address(library, dlsym(library, "counters"));
	size_t stub_bytes = 0;

	assert_string_equal(binary_info(binary)->build_id, BUILD_ID);
	assert_string_equal(name_at(binary, elf_address(library, dlsym(library, "friendly"))),
			    "friendly");
	assert_string_equal(name_at(binary, hidden + 4), is_stripped ? "" : "hidden");
	assert_int_equal(binary_function(binary, hidden + 4).start, hidden);
	assert_string_equal(name_at(binary, outer - 1), is_stripped ? "" : "unsized");
	assert_string_equal(name_at(binary, outer + 5), "outer");
	assert_string_equal(name_at(binary, outer + 9), "inner");
	assert_string_equal(name_at(binary, outer + 15), "outer");
	assert_string_equal(name_at(binary, outer + 16), "");
	assert_int_equal(binary_function(binary, hidden + 4).unnamed_size > 4, is_stripped);
	assert_string_equal(binary_sole_function(binary, outer, 6).name ?: "", "outer");
	assert_null(binary_sole_function(binary, outer, 16).name);
	assert_null(binary_sole_function(binary, outer - 1, 2).name);
	assert_string_equal(binary_variable(binary, counters + 63).name ?: "", "counters");
	assert_int_equal(binary_variable(binary, counters + 64).start, counters + 64);
	for (uint64_t address = 0; address < counters; address++)
		stub_bytes += streq(name_at(binary, address), "getenv@plt");
	assert_int_equal(stub_bytes, 16);

	/* The code at a file offset is the code that the process has at the resulting address. */
	size_t size = 0;
	AUTO_FREE char *bytes = read_fixture(fixture, &size);
	const char *code = memmem(bytes, size, hidden_address(), 16);
	uint64_t address = 0;

	assert_true(code && binary_address(binary, code - bytes, &address));
	assert_int_equal(address, hidden);
	assert_false(binary_address(binary, size, &address));
	dlclose(library);
}

static void test_names(UNUSED void **state)
{
	check_names("fixture", false);
}

static void test_names_when_stripped(UNUSED void **state)
{
	check_names("stripped", true);
}

static void test_only_the_mapped_file_is_read(UNUSED void **state)
{
	AUTO_LOADER *loader = make_loader(NULL, 0);

	copy_fixture("fixture", "lib.so");
	REQUIRE(mkfifo("fifo", 0600) == 0);

	struct loader_request right = live_request("lib.so"), wrong = right;

	assert_true(is_read(loader, right));
	wrong.inode++;
	assert_false(is_read(loader, wrong));
	wrong = right;
	wrong.mapped_usec -= USEC_PER_HOUR;
	assert_false(is_read(loader, wrong));
	assert_false(is_read(loader, live_request("fifo")));
	assert_int_equal(loader_stats(loader).not_found, 3);
}

static void test_recordings_go_by_build_id(UNUSED void **state)
{
	AUTO_LOADER *loader = make_loader(NULL, 0);
	struct loader_request request = { .path = "lib.so", .build_id = BUILD_ID "00000000" };

	copy_fixture("fixture", "lib.so");
	assert_true(is_read(loader, request));
	request.build_id = BUILD_ID "00000001";
	assert_false(is_read(loader, request));
	request.build_id = NULL;
	assert_false(is_read(loader, request));

	/* Another file in the symfs folder does not hide the right one further on. */
	REQUIRE(mkdir("symfs", 0700) == 0);
	write_file("symfs/lib.so", "text", 4);
	request =
		(struct loader_request){ .path = "lib.so", .build_id = BUILD_ID, .symfs = "symfs" };
	assert_true(is_read(loader, request));
	REQUIRE(rename("lib.so", "symfs/lib.so") == 0);
	assert_true(is_read(loader, request));
}

static void test_vdso(UNUSED void **state)
{
	AUTO_LOADER *loader = make_loader(NULL, 0);
	struct loader_request request = { "[vdso]", getpid(), .start = getauxval(AT_SYSINFO_EHDR) };

	assert_true(is_read(loader, request));
	request.start = 0xf7000000;
	assert_false(is_read(loader, request));
	assert_false(is_read(loader, (struct loader_request){ "[vdso]", .build_id = BUILD_ID }));
}

static void test_every_request_has_one_answer(UNUSED void **state)
{
	enum {
		COUNT = 300
	};
	static const char *const paths[] = { "lib.so", "text" };
	AUTO_LOADER *loader = make_loader(NULL, 0);
	struct binary *answers[COUNT] = { 0 };

	copy_fixture("fixture", "lib.so");
	write_file("text", "#!/bin/sh\n", 10);
	for (size_t i = 0; i < COUNT; i++) {
		struct loader_request request = live_request(paths[i % 2]);

		assert_int_equal(loader_submit(loader, &request, i), 0);
	}
	for (size_t taken = 0; taken < COUNT;) {
		assert_int_equal(poll(&(struct pollfd){ loader_fd(loader), POLLIN, 0 }, 1, -1), 1);
		for (struct loader_answer answer; loader_take(loader, &answer); taken++) {
			REQUIRE(answer.cookie < COUNT && !answers[answer.cookie]);
			answers[answer.cookie] = answer.binary;
		}
	}
	assert_int_equal(binary_info(answers[0])->flags, 0);
	assert_int_equal(binary_info(answers[1])->flags, OBJECT_FILE_OFFSETS);
	assert_int_equal(loader_stats(loader).parsed, 1);
	assert_int_equal(loader_stats(loader).unparsable, 1);
	for (size_t i = 0; i < COUNT; i++) {
		assert_ptr_equal(answers[i], answers[i % 2]);
		binary_unref(answers[i]);
	}
}

static sem_t hang_next, has_hung, release;

/* Stands in for a file system that hangs once, in a call that the loader makes of each file. */
int fstatfs(int fildes, struct statfs *buf)
{
	if (sem_trywait(&hang_next) == 0) {
		sem_post(&has_hung);
		sem_wait(&release);
	}
	return syscall(SYS_fstatfs, fildes, buf);
}

static void hang(struct loader *loader, const struct loader_request *request)
{
	sem_post(&hang_next);
	assert_int_equal(loader_submit(loader, request, 0), 0);
	sem_wait(&has_hung);
}

static void test_hanging_opens(UNUSED void **state)
{
	enum {
		HUNG = 3
	};
	struct loader *loader = make_loader(NULL, 0);

	copy_fixture("fixture", "lib.so");

	struct loader_request request = live_request("lib.so");

	/* They hold up neither other requests nor the end. */
	for (int i = 0; i < HUNG; i++)
		hang(loader, &request);
	assert_true(is_read(loader, request));
	loader_free(loader);

	REQUIRE(loader_new(&(struct loader_options){ .open_timeout_usec = 1 }, &loader, NULL) == 0);
	sem_post(&hang_next);
	assert_false(is_read(loader, request));
	assert_int_equal(loader_stats(loader).timed_out, 1);
	loader_free(loader);
	for (int i = 0; i <= HUNG; i++)
		sem_post(&release);
}

#define LARGE_BYTES (64 * MIB)

/* Stands in for a long parse of a large file, in the call that a parser makes at its end. */
int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *buf)
{
	int r = syscall(SYS_statx, dirfd, path, flags, mask, buf);

	if (r == 0 && (flags & AT_STATX_DONT_SYNC) && buf->stx_size == LARGE_BYTES) {
		sem_post(&has_hung);
		sem_wait(&release);
	}
	return r;
}

static void test_small_files_do_not_wait_for_large_ones(UNUSED void **state)
{
	static const char *const large[] = { "a.so", "b.so", "c.so", "d.so" };
	AUTO_LOADER *loader = make_loader(NULL, 0);

	for (size_t i = 0; i < ARRAY_SIZE(large); i++) {
		copy_fixture("fixture", large[i]);
		REQUIRE(truncate(large[i], LARGE_BYTES) == 0);

		struct loader_request request = live_request(large[i]);

		REQUIRE(loader_submit(loader, &request, i) == 0);
	}
	sem_wait(&has_hung);
	sem_wait(&has_hung);
	copy_fixture("fixture", "lib.so");
	assert_true(is_read(loader, live_request("lib.so")));
	assert_int_equal(loader_stats(loader).parsed, 1);
	/* The other two have their turn as well. */
	for (size_t i = 0; i < ARRAY_SIZE(large); i++)
		sem_post(&release);
	sem_wait(&has_hung);
	sem_wait(&has_hung);
}

/* Loads one file with a new loader, and says whether its tables came from the disk. */
static bool was_cached(const char *path, uint64_t cache_size)
{
	AUTO_LOADER *loader = make_loader("cache", cache_size);

	assert_true(is_read(loader, live_request(path)));
	return loader_stats(loader).from_cache == 1;
}

static int damage(const char *path, UNUSED const struct stat *status, int type)
{
	if (type != FTW_F || chmod(path, 0600) < 0)
		return 0;

	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return pwrite(fd, "?", 1, sizeof(struct tables_header)) != 1;
}

static void test_disk_cache(UNUSED void **state)
{
	copy_fixture("stripped", "a.so");
	copy_fixture("stripped", "b.so");
	assert_false(was_cached("a.so", 0));
	assert_true(was_cached("a.so", 0));
	assert_int_equal(ftw("cache", damage, 4), 0);
	assert_false(was_cached("a.so", 0));
	assert_true(was_cached("a.so", 0));

	/* The same build id is not enough, and there is room for only one. */
	assert_false(was_cached("b.so", 4 * KIB));
	assert_true(was_cached("b.so", 4 * KIB));
	assert_false(was_cached("a.so", 4 * KIB));

	/* A cache that others can write to is passed over. */
	REQUIRE(chmod("cache", 0777) == 0);
	assert_false(was_cached("a.so", 0));
}

/* Loads with a new loader, as after a restart. */
static bool has_hidden_function(struct loader_request request)
{
	AUTO_LOADER *loader = make_loader("cache", 0);
	AUTO_BINARY *binary = load(loader, request);

	for (uint64_t address = 0; address < MIB; address++)
		if (streq(name_at(binary, address), "hidden"))
			return true;
	return false;
}

static void test_the_cache_notices_a_debug_file(UNUSED void **state)
{
	static const char *const folders[] = { "usr", "usr/lib", "usr/lib/debug",
					       "usr/lib/debug/.build-id",
					       "usr/lib/debug/.build-id/00" };
	const char *debug = "usr/lib/debug/.build-id/00/112233445566778899aabbccddeeff.debug";
	struct loader_request request = { .path = "lib.so", .build_id = BUILD_ID, .symfs = "." };

	copy_fixture("stripped", "lib.so");
	assert_false(has_hidden_function(request));
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		REQUIRE(mkdir(folders[i], 0700) == 0);
	/* As in the midst of its installation. */
	write_file(debug, "", 0);
	assert_false(has_hidden_function(request));
	copy_fixture("fixture", debug);
	REQUIRE(truncate(debug, 4 * KIB) == 0);
	assert_false(has_hidden_function(request));
	copy_fixture("fixture", debug);
	assert_true(has_hidden_function(request));
	REQUIRE(unlink(debug) == 0);
	assert_true(has_hidden_function(request));
}

static void test_truncated_files(UNUSED void **state)
{
	AUTO_LOADER *loader = make_loader("cache", 0);

	copy_fixture("fixture", "lib.so");

	AUTO_BINARY *whole = load(loader, live_request("lib.so"));
	uint64_t address = 0;
	struct loader_answer answer;

	/* Tables do not depend on the file. */
	REQUIRE(truncate("lib.so", 0) == 0);
	while (!streq(name_at(whole, address), "hidden"))
		REQUIRE(++address < MIB);

	/* Cut at any moment of its loading, it has the right names or none. */
	for (unsigned round = 0; round < 20; round++) {
		AUTO_BINARY *binary = NULL;

		REQUIRE(unlink("lib.so") == 0);
		copy_fixture("fixture", "lib.so");

		struct loader_request request = live_request("lib.so");

		REQUIRE(loader_submit(loader, &request, 0) == 0);
		usleep(round * round * 20);
		REQUIRE(truncate("lib.so", round % 4 * 4 * KIB) == 0);
		while (!loader_take(loader, &answer))
			poll(&(struct pollfd){ loader_fd(loader), POLLIN, 0 }, 1, -1);
		binary = answer.binary;
		for (uint64_t at = 0; at < 2 * address; at++)
			if (binary_function(binary, at).name)
				assert_string_equal(name_at(binary, at), name_at(whole, at));
	}
}

static void test_damaged_files(UNUSED void **state)
{
	AUTO_LOADER *loader = make_loader(NULL, 0);
	unsigned seed = 1;

	for (int round = 0; round < 60; round++) {
		size_t size = 0;
		AUTO_FREE char *bytes = read_fixture("stripped", &size);
		char path[32];

		for (int i = 0; i < 5 * round; i++)
			bytes[rand_r(&seed) % size] = rand_r(&seed);
		snprintf(path, sizeof(path), "%d.so", round);
		write_file(path, bytes, round % 10 == 9 ? size / 4 : size);

		AUTO_BINARY *binary = load(loader, live_request(path));

		for (uint64_t address = 0; address < size; address++) {
			const struct rule *rule = binary_rule(binary, address);

			assert_true(binary_function(binary, address).start <= address);
			assert_true(!rule || rule->cfa_base < RULE_REGISTERS);
		}
	}
	assert_true(loader_stats(loader).parsed > 0 && loader_stats(loader).unparsable > 0);
}

/* What a subverted helper could return: wrong tables with a right checksum. */
static int map_forged(enum table table, const void *item, size_t size)
{
	CLEANUP(draft_deinit) struct draft draft = { 0 };
	CLEANUP(tables_deinit) struct tables forged = { 0 }, mapped = { 0 };

	buffer_append(&draft.tables[table], item, size);
	REQUIRE(draft_finish(&draft, &forged) == 0);
	write_file("tables", forged.header, forged.size);

	AUTO_CLOSE int fd = open("tables", O_RDONLY | O_CLOEXEC);

	return tables_map(fd, &mapped);
}

static void test_forged_tables(UNUSED void **state)
{
	const size_t rule = sizeof(struct rule);

	assert_int_equal(map_forged(TABLE_NAMES, "name", 5), 0);
	assert_int_equal(map_forged(TABLE_NAMES, "name", 4), -EBADMSG);
	assert_int_equal(map_forged(TABLE_FUNCTIONS, &(struct table_symbol){ .name = 1 },
				    sizeof(struct table_symbol)),
			 -EBADMSG);
	assert_int_equal(map_forged(TABLE_PAGES, &(uint32_t){ 1 }, 4), -EBADMSG);
	assert_int_equal(map_forged(TABLE_ROWS, &(uint32_t){ 0 }, 4), -EBADMSG);
	assert_int_equal(map_forged(TABLE_RULES, &(struct rule){ .n_saved = 1 }, rule), -EBADMSG);
	assert_int_equal(map_forged(TABLE_RULES, &(struct rule){ .cfa_base = 99 }, rule), -EBADMSG);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(test_names),
		SCRATCH_TEST(test_names_when_stripped),
		SCRATCH_TEST(test_only_the_mapped_file_is_read),
		SCRATCH_TEST(test_recordings_go_by_build_id),
		SCRATCH_TEST(test_vdso),
		SCRATCH_TEST(test_every_request_has_one_answer),
		SCRATCH_TEST(test_disk_cache),
		SCRATCH_TEST(test_the_cache_notices_a_debug_file),
		SCRATCH_TEST(test_truncated_files),
		SCRATCH_TEST(test_damaged_files),
		SCRATCH_TEST(test_forged_tables),
		SCRATCH_TEST(test_small_files_do_not_wait_for_large_ones),
		SCRATCH_TEST(test_hanging_opens),
	};

	if (binary_helper_requested(argc, argv))
		binary_helper_main();
	sem_init(&hang_next, 0, 0);
	sem_init(&has_hung, 0, 0);
	sem_init(&release, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
