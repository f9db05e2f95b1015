/* The parts of a session that need no events: its clock and its writer thread. */
#include "check.h"

#include <ftw.h>

#include "base/clock.h"
#include "pmud/budget.h"
#include "pmud/committer.h"
#include "pmud/window-clock.h"

#define SECOND USEC_PER_SEC

static struct moment moment(int64_t monotonic_usec, int64_t wall)
{
	return (struct moment){ monotonic_usec * NSEC_PER_USEC, wall };
}

static void assert_closes(struct window_clock *clock, struct moment now, int64_t start, int64_t end)
{
	int64_t found_start, found_end;

	window_clock_close(clock, now, &found_start, &found_end);
	assert_int_equal(found_start, start);
	assert_int_equal(found_end, end);
}

static void test_windows_align_and_touch_despite_late_timers(UNUSED void **state)
{
	struct window_clock clock;

	window_clock_start(&clock, 10 * SECOND, moment(0, 1003 * SECOND));
	assert_closes(&clock, moment(7 * SECOND + 900, 1010 * SECOND + 903), 1003 * SECOND,
		      1010 * SECOND);
	/* One closed early is followed by the rest of its period. */
	assert_closes(&clock, moment(9 * SECOND, 1012 * SECOND), 1010 * SECOND, 1012 * SECOND);
	assert_closes(&clock, moment(25 * SECOND, 1028 * SECOND), 1012 * SECOND, 1020 * SECOND);
}

static void test_a_clock_step_moves_a_window_and_keeps_its_length(UNUSED void **state)
{
	struct window_clock clock;

	window_clock_start(&clock, 10 * SECOND, moment(0, 5000 * SECOND));
	assert_closes(&clock, moment(10 * SECOND, 1003 * SECOND), 993 * SECOND, 1003 * SECOND);
	assert_closes(&clock, moment(17 * SECOND, 1010 * SECOND), 1003 * SECOND, 1010 * SECOND);
	assert_closes(&clock, moment(27 * SECOND, 9000 * SECOND), 8990 * SECOND, 9000 * SECOND);
}

/* Runs for that many seconds at a cost, in cores, that the slowdown divides. Counts the changes. */
static unsigned run_budget(struct budget *budget, double cost, unsigned seconds)
{
	uint64_t cpu = 0;
	unsigned changes = 0;

	budget_restart(budget, 0, 0);
	for (uint64_t second = 1; second <= seconds; second++) {
		/* A fifth of it comes in a burst, when a window closes. */
		cpu += (uint64_t)(cost * (second % 10 ? 0.8 : 2.8) / budget->slowdown *
				  NSEC_PER_SEC);

		uint32_t slowdown = budget_judge(budget, second * NSEC_PER_SEC, cpu, 64);

		changes += slowdown != budget->slowdown;
		budget->slowdown = slowdown;
	}
	return changes;
}

static void test_the_budget_settles_and_recovers(UNUSED void **state)
{
	struct budget budget = { .cores = 0.02, .slowdown = 1 };

	assert_int_equal(run_budget(&budget, 0.018, 1000), 0);
	assert_in_range(run_budget(&budget, 0.1, 1000), 1, 2);
	assert_int_equal(budget.slowdown, 8);
	run_budget(&budget, 100, 1000);
	assert_int_equal(budget.slowdown, 64);
	run_budget(&budget, 0.001, 60);
	assert_int_equal(budget.slowdown, 1);
	assert_int_equal(budget_slowed(49, 64), 1);
}

static int add_totals(void *userdata, const struct stored_block *stored, UNUSED struct error *err)
{
	HASHMAP_FOREACH(const struct total_row, total, &stored->block->tables[TABLE_TOTALS])
		*(uint64_t *)userdata += total->count + total->lost;
	return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *walk)
{
	return remove(path);
}

static struct window *window_of_three_samples(struct origin *origin, int64_t number)
{
	struct window *window = window_new(origin, 1);
	struct sample_row row = {
		.context = { .event = origin->events[0].id, .task = ID_OVERFLOW },
		.stack = ID_OVERFLOW,
		.count = 3,
	};

	REQUIRE(window);
	window->start = number * SECOND;
	window->end = window->start + SECOND;
	window->totals[0].count = row.count;
	window->tables[0] = cpu_table_new(&(struct table_limits){ 256, 8 * KIB });
	REQUIRE(window->tables[0]);
	REQUIRE(cpu_table_add_row(window->tables[0], TABLE_SAMPLES, &row));
	return window;
}

/* Windows come far faster than commits, so the queue overflows too. */
static void test_every_sample_handed_over_is_stored_or_counted_as_lost(UNUSED void **state)
{
	struct store_selection all = { INT64_MIN, INT64_MAX, .tables = TABLE_BIT(TABLE_TOTALS) };
	struct origin_event event = { 0 };
	struct origin origin = { .events = &event, .n_events = 1 };
	struct committer_options options = { 0 };
	struct committer *committer;
	struct store_reader *reader;
	char folder[] = "/tmp/pmud-test-XXXXXX", path[64];
	uint64_t accounted = 0;

	REQUIRE(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/pmud.db", folder);
	dictionary_init(&origin.dictionary);
	event.id = dictionary_add(&origin.dictionary, KIND_EVENT, &(struct event){ .period = 1 });
	REQUIRE(store_keeper_open(
			&(struct store_keeper_options){ .path = path, .role = RUN_DAEMON },
			&options.store, NULL) == 0);
	REQUIRE(committer_start(&options, &committer, NULL) == 0);
	for (int64_t i = 0; i < 1000; i++)
		committer_submit(committer, window_of_three_samples(&origin, i), NULL);
	assert_int_equal(committer_finish(committer, NULL), 0);
	store_keeper_close(options.store);

	REQUIRE(store_reader_open(path, NULL, &reader, NULL) == 0);
	assert_int_equal(store_scan(reader, &all, add_totals, &accounted, NULL), 0);
	assert_int_equal(accounted, 3000);
	store_reader_close(reader);
	dictionary_deinit(&origin.dictionary);
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_windows_align_and_touch_despite_late_timers),
		cmocka_unit_test(test_a_clock_step_moves_a_window_and_keeps_its_length),
		cmocka_unit_test(test_the_budget_settles_and_recovers),
		cmocka_unit_test(test_every_sample_handed_over_is_stored_or_counted_as_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
