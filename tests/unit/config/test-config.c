#include <ctype.h>
#include <ftw.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "check.h"
#include "config/config.h"

static struct error err;
static struct config config;
static char *shipped;

static int enter_folder(void **state)
{
	char *path = strdup("/tmp/pmud-config-XXXXXX");

	*state = path;
	return path && mkdtemp(path) ? chdir(path) : -1;
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int type,
		      UNUSED struct FTW *walk)
{
	return remove(path);
}

static int remove_folder(void **state)
{
	AUTO_FREE char *path = *state;

	config_deinit(&config);
	return chdir("/") | nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text)
{
	for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
		AUTO_FREE char *folder = strndup(path, slash - path);

		mkdir(folder, 0700);
	}

	AUTO_FCLOSE FILE *file = fopen(path, "we");

	REQUIRE(file);
	fputs(text, file);
}

static void load(const char *file)
{
	config_deinit(&config);
	if (config_load_from(".", file, &config, &err) < 0)
		fail_msg("%s", err.message);
}

static void assert_events(const char *expected)
{
	const struct word_list *list = &config.sampling.extra_events;
	struct error joined = { "" };

	for (size_t i = 0; i < list->count; i++)
		error_format(&joined, "%s%s|", joined.message, list->items[i]);
	assert_string_equal(joined.message, expected);
}

static void assert_defaults(void)
{
	assert_int_equal(config.sampling.frequency, 49);
	assert_int_equal(config.sampling.window, 10 * USEC_PER_SEC);
	assert_string_equal(config.sampling.event, "");
	assert_events("");
	assert_int_equal(config.sampling.stack_size, 65536);
	assert_string_equal(config.sampling.event_files, "");
	assert_true(config.sampling.bpf && config.branches.enabled && config.memory.enabled &&
		    config.counters.enabled);
	assert_int_equal(config.branches.frequency, 19);
	assert_string_equal(config.branches.filter, "any");
	assert_int_equal(config.branches.counters.count + config.counters.events.count, 0);
	assert_int_equal(config.memory.frequency, 49);
	assert_false(config.memory.fetch || config.memory.l3_miss_only);
	assert_int_equal(config.memory.load_latency, 0);
	assert_string_equal(config.store.path, "/state/pmud.db");
	assert_int_equal(config.store.max_size, GIB);
	assert_int_equal(config.store.max_age, 90 * USEC_PER_DAY);
	assert_int_equal(config.store.detail_age, 48 * USEC_PER_HOUR);
	assert_int_equal(config.store.keep_free.bytes, GIB);
	assert_int_equal(config.store.keep_free.percent, 5);
	assert_string_equal(config.symbols.cache_directory, "/cache");
	assert_int_equal(config.symbols.cache_size, 256 * MIB);
}

static void the_shipped_file_shows_the_defaults(UNUSED void **state)
{
	unsigned keys = 0;

	setenv("STATE_DIRECTORY", "/state:/other", 1);
	setenv("CACHE_DIRECTORY", "/cache", 1);
	load(NULL);
	assert_defaults();
	for (char *at = shipped; (at = strstr(at, "\n#")); at++)
		if (isupper((unsigned char)at[2])) {
			at[1] = ' ';
			keys++;
		}
	assert_int_equal(keys, 32);
	put("pmud.conf", shipped);
	load("pmud.conf");
	assert_defaults();
}

static void keep_free_is_a_size_or_a_share(UNUSED void **state)
{
	static const char *const bad[] = { "100%", "-1%", "%", "5%%", "2G%", "auto 5%", "much" };
	static const struct {
		const char *text;
		struct disk_share share;
	} good[] = { { "2G", { 2 * GIB, 0 } },
		     { " 15 % ", { 0, 15 } },
		     { "0", { 0, 0 } },
		     { " Auto", { GIB, 5 } } };

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_int_equal(config_set(&config, "Store", "KeepFree", good[i].text, NULL), 0);
		assert_int_equal(config.store.keep_free.bytes, good[i].share.bytes);
		assert_int_equal(config.store.keep_free.percent, good[i].share.percent);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(config_set(&config, "Store", "KeepFree", bad[i], NULL), -EINVAL);
}

static void folders_follow_the_environment(UNUSED void **state)
{
	unsetenv("STATE_DIRECTORY");
	unsetenv("CACHE_DIRECTORY");
	setenv("XDG_CACHE_HOME", "/xdg", 1);
	setenv("HOME", "/home/a", 1);
	load(NULL);
	assert_string_equal(config.store.path, "/var/lib/pmud/pmud.db");
	assert_string_equal(config.symbols.cache_directory, "/xdg/pmud");
	setenv("XDG_CACHE_HOME", "relative", 1);
	load(NULL);
	assert_string_equal(config.symbols.cache_directory, "/home/a/.cache/pmud");
}

static void drop_ins_apply_by_name(UNUSED void **state)
{
	put("etc/pmud/pmud.conf", "[Sampling]\nFrequency=1\nExtraEvents=main");
	put("etc/pmud/pmud.conf.d/1.conf", "[Sampling]\nExtraEvents=etc");
	put("etc/pmud/pmud.conf.d/2.conf.bak", "bad");
	put("etc/pmud/pmud.conf.d/.#2.conf", "bad");
	put("run/pmud/pmud.conf.d/0.conf", "[Sampling]\nFrequency=2\nExtraEvents=run");
	put("usr/lib/pmud/pmud.conf.d/1.conf", "bad");
	put("usr/lib/pmud/pmud.conf.d/2.conf", "[Sampling]\nFrequency=3\nExtraEvents=usr");
	put("usr/lib/pmud/pmud.conf.d/3.conf", "bad");
	assert_int_equal(symlink("/dev/null", "etc/pmud/pmud.conf.d/3.conf"), 0);
	load(NULL);
	assert_int_equal(config.sampling.frequency, 3);
	assert_events("main|run|etc|usr|");

	put("own", "[Sampling]\nWindow=1s\nExtraEvents=gone");
	put("own.d/a.conf", "[Sampling]\nWindow=\nExtraEvents=\nExtraEvents=kept");
	load("own");
	assert_int_equal(config.sampling.frequency, 49);
	assert_int_equal(config.sampling.window, 10 * USEC_PER_SEC);
	assert_events("kept|");
	assert_int_equal(config_load("missing", &config, &err), -ENOENT);
}

static void files_may_be_untidy(UNUSED void **state)
{
	AUTO_FREE char *text = NULL;

	REQUIRE(asprintf(&text,
			 "\xef\xbb\xbf  [ sampling ] # note\r\n\r\n\tFREQUENCY = 99 ; note\r\n"
			 "    window=1s\r\n#%020000d\r\nExtraEvents=cpu/a=1,b=2/  x:p\r\n"
			 "Event= # none\r\n[Store]\r\nPath=/a b/#%03000d",
			 0, 0) > 0);
	put("a", text);
	load("a");
	assert_int_equal(config.sampling.frequency, 99);
	assert_int_equal(config.sampling.window, USEC_PER_SEC);
	assert_events("cpu/a=1,b=2/|x:p|");
	assert_string_equal(config.sampling.event, "");
	assert_int_equal(strlen(config.store.path), 3006);
}

static void assert_rejected(const char *text, const char *start)
{
	put("a", text);
	assert_true(config_load("a", &config, &err) < 0);
	assert_null(config.store.path);
	if (!startswith(err.message, start))
		fail_msg("%s", err.message);
}

static void mistakes_are_located(UNUSED void **state)
{
	AUTO_FREE char *text = NULL;

	assert_rejected("\n[Samples]\n", "a:2: unknown section [Samples]");
	assert_rejected("[Store]\n#\nFrequency=1", "a:3: unknown key \"Frequency\" in [Store]");
	assert_rejected("Frequency=1", "a:1: \"Frequency\" comes before any section");
	assert_rejected("[Store] MaxAge=1d", "a:1: expected [Section]");
	assert_rejected("[Store", "a:1: expected [Section]");
	assert_rejected("[Store]\nMaxAge=1d\n  2h\nBad=1", "a:3: expected Key=Value");
	assert_rejected("[Store]\nMaxAge=90", "a:2: MaxAge: \"90\" needs a unit");
	assert_rejected("[Store]\nDetailAge=x", "a:2: DetailAge: \"x\" is not a span");
	assert_rejected("[Store]\nMaxSize=500", "a:2: MaxSize: \"500\" is not a size from");
	assert_rejected("[Store]\nPath=\"/a\"", "a:2: Path: write the value without quotes");
	assert_rejected("[Sampling]\nWindow=7s", "a:2: Window: \"7s\" must divide");
	assert_rejected("[Sampling]\nWindow=50ms", "a:2: Window: \"50ms\" must divide");
	assert_rejected("[Sampling]\nFrequency=0", "a:2: Frequency: \"0\" is not");
	assert_rejected("# a\r[Sampling]\rFrequency=1", "a:1: stray carriage return");
	REQUIRE(asprintf(&text, "[Store]\nPath=%020000d", 0) > 0);
	assert_rejected(text, "a:2: the line is longer");
}

static void flags_override(UNUSED void **state)
{
	load(NULL);
	assert_int_equal(config_set(&config, "Sampling", "Frequency", "999", &err), 0);
	assert_true(config_set(&config, "Sampling", "Frequency", "fast", &err) < 0);
	assert_non_null(startswith(err.message, "\"fast\" is not"));
	assert_int_equal(config.sampling.frequency, 999);
	assert_true(config_set(&config, "Sampling", "Speed", "1", &err) < 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_shipped_file_shows_the_defaults),
		TEST(keep_free_is_a_size_or_a_share),
		TEST(folders_follow_the_environment),
		TEST(drop_ins_apply_by_name),
		TEST(files_may_be_untidy),
		TEST(mistakes_are_located),
		TEST(flags_override),
	};
	AUTO_CLOSE int source = open(getenv("PMUD_SOURCE") ?: ".", O_PATH | O_CLOEXEC);

	if (file_read(source, "config/pmud.conf", MIB, &shipped, NULL) < 0) {
		print_error("set PMUD_SOURCE to the source folder\n");
		return 1;
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
