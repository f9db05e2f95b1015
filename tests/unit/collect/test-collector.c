/* Made-up samples through the collector, as a recording of this very program. */
#include "check.h"

#include "collect/collector.h"
#include "process/procfs.h"

#define PID 10
#define KERNEL_IP UINT64_C(0xffffffff81000100)

struct fixture {
	struct origin origin;
	struct origin_event event;
	struct loader *loader;
	struct exclusion exclusion;
	struct collector *collector;
	struct dictionary dictionary;
	struct block block;
};

static uint64_t counters[8];

__attribute__((noinline, used)) static void alpha(void)
{
	counters[0] += counters[1] * 3;
}

__attribute__((noinline, used)) static void beta(void)
{
	counters[2] += counters[3] * 5;
}

__attribute__((noinline, used)) static void delta(void)
{
	counters[4] += counters[5] * 7;
}

static uint64_t at(void (*function)(void), uint64_t offset)
{
	return (uintptr_t)function + offset;
}

static bool no_build_id(UNUSED void *userdata, UNUSED const char *path, UNUSED struct build_id *ret)
{
	return false;
}

static void add_own_mapping(void *userdata, const struct sideband_mmap *mmap)
{
	struct fixture *fixture = userdata;
	struct sideband record = { .kind = SIDEBAND_MMAP, .pid = PID, .tid = PID, .mmap = *mmap };
	CLEANUP(binary_unrefp) struct binary *binary = NULL;
	struct loader_request request = {
		.path = mmap->path,
		.pid = getpid(),
		.major = mmap->major,
		.minor = mmap->minor,
		.inode = mmap->inode,
		.mapped_usec = INT64_MAX / 1000,
	};

	if (at(alpha, 0) - mmap->start >= mmap->size)
		return;
	REQUIRE(loader_load(fixture->loader, &request, &binary) == 0);
	for (const char *hex = binary_info(binary)->build_id; *hex; hex += 2)
		record.mmap.build_id.bytes[record.mmap.build_id.size++] =
			strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	collector_add_sideband(fixture->collector, &record);
}

static int set_up(void **state)
{
	static struct fixture fixture;
	struct perf_event_attr attr = {
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_BRANCH_STACK,
		.branch_sample_type = PERF_SAMPLE_BRANCH_ANY,
	};

	fixture.origin = (struct origin){ .events = &fixture.event, .n_events = 1 };
	dictionary_init(&fixture.origin.dictionary);
	dictionary_init(&fixture.dictionary);
	block_init(&fixture.block, BLOCK_ROWS_MAX);
	fixture.event = (struct origin_event){
		.id = dictionary_add(&fixture.origin.dictionary, KIND_EVENT,
				     &(struct event){ .period = 1 }),
		.format = record_format_make(&attr),
	};
	REQUIRE(loader_new(&(struct loader_options){ 0 }, &fixture.loader, NULL) == 0);

	struct collector_options options = {
		.origin = &fixture.origin,
		.files = { .loader = fixture.loader, .build_id = no_build_id },
		.n_tables = 2,
		.exclusion = &fixture.exclusion,
		.limits = { .entries = 256, .stack_bytes = 8 * KIB },
	};

	REQUIRE(collector_new(&options, &fixture.collector) == 0);
	procfs_mappings(getpid(), getpid(), add_own_mapping, &fixture);
	*state = &fixture;
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *fixture = *state;

	collector_free(fixture->collector);
	exclusion_deinit(&fixture->exclusion);
	loader_free(fixture->loader);
	block_deinit(&fixture->block);
	dictionary_deinit(&fixture->dictionary);
	dictionary_deinit(&fixture->origin.dictionary);
	return 0;
}

#define WORDS(...)                                                     \
	((struct words){ (const uint8_t *)(uint64_t[]){ __VA_ARGS__ }, \
			 sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t) })

static void add(struct fixture *fixture, struct sample sample)
{
	sample.pid = sample.tid = sample.pid ?: PID;
	sample.mode = sample.mode ?: PERF_RECORD_MISC_USER;
	sample.period = 100;
	collector_add_sample(fixture->collector, 0, &sample, NULL, NULL);
}

/* Names the window, and returns the rows of one table. */
static const struct hashmap *rows(struct fixture *fixture, enum table table)
{
	if (fixture->block.tables[TABLE_TOTALS].count == 0) {
		CLEANUP(window_freep)
		struct window *window = collector_take_window(fixture->collector);

		REQUIRE(window &&
			window_name(window, NULL, &fixture->dictionary, &fixture->block) == 0);
	}
	return &fixture->block.tables[table];
}

static const char *name_of(const struct fixture *fixture, uint32_t frame)
{
	return dictionary_string(&fixture->dictionary,
				 dictionary_frame(&fixture->dictionary, frame)->name);
}

/* Checks the only stack, given leaf first. */
static void assert_stack(struct fixture *fixture, const char *expected)
{
	const struct hashmap *samples = rows(fixture, TABLE_SAMPLES);
	struct error text = { "" };

	REQUIRE(samples->count == 1);
	for (uint32_t id = ((const struct sample_row *)hashmap_at(samples, 0))->stack; id != 0;) {
		const struct stack *node = dictionary_stack(&fixture->dictionary, id);

		error_format(&text, "%s%s<", text.message, name_of(fixture, node->frame));
		id = node->parent;
	}
	assert_string_equal(text.message, expected);
}

static void test_a_chain_is_named(void **state)
{
	add(*state,
	    (struct sample){ .ip = at(alpha, 0),
			     .callchain = WORDS(PERF_CONTEXT_USER, at(alpha, 0), at(beta, 1)) });
	assert_stack(*state, "alpha<beta<");
}

static void test_a_tagged_instruction_gets_no_other_functions_callers(void **state)
{
	add(*state,
	    (struct sample){ .ip = at(delta, 1),
			     .exact = true,
			     .callchain = WORDS(PERF_CONTEXT_USER, at(alpha, 0), at(beta, 1)) });
	assert_stack(*state, "delta<[skid]<alpha<beta<");
}

static void test_skid_within_a_function_keeps_its_callers(void **state)
{
	add(*state,
	    (struct sample){ .ip = at(alpha, 1),
			     .exact = true,
			     .callchain = WORDS(PERF_CONTEXT_USER, at(alpha, 4), at(beta, 1)) });
	assert_stack(*state, "alpha<beta<");
}

static void test_a_chain_without_its_kernel_part_is_no_skid(void **state)
{
	add(*state, (struct sample){ .ip = KERNEL_IP,
				     .mode = PERF_RECORD_MISC_KERNEL,
				     .callchain = WORDS(PERF_CONTEXT_USER, at(alpha, 4)) });
	assert_stack(*state, "<alpha<");
}

static void test_precise_registers_are_not_unwound(void **state)
{
	struct fixture *fixture = *state;

	fixture->event.stack_limit = 8192;
	add(fixture,
	    (struct sample){ .ip = at(alpha, 0), .exact = true, .user_regs = WORDS(1, 2) });
	assert_stack(fixture, "alpha<[incomplete]<");
	assert_int_equal(collector_stats(fixture->collector).mixed_registers, 1);
}

static void test_branch_history_makes_edges_and_ranges_but_no_chain(void **state)
{
	struct fixture *fixture = *state;

	add(fixture, (struct sample){ .ip = at(delta, 0),
				      .branches = WORDS(at(beta, 5), at(delta, 0), 1 | 9 << 4,
							at(alpha, 5), at(beta, 0), 2) });
	assert_stack(fixture, "delta<");
	REQUIRE(rows(fixture, TABLE_EDGES)->count == 2 && rows(fixture, TABLE_RANGES)->count == 1);

	const struct edge_row *edge = hashmap_at(rows(fixture, TABLE_EDGES), 1);
	const struct range_row *range = hashmap_at(rows(fixture, TABLE_RANGES), 0);
	const struct frame *first = dictionary_frame(&fixture->dictionary, range->first);

	assert_string_equal(name_of(fixture, edge->from), "beta");
	assert_string_equal(name_of(fixture, edge->to), "delta");
	assert_true(edge->mispredicted == 1 && range->cycles == 9);
	assert_int_equal(range->last, edge->from);
	assert_int_equal(dictionary_frame(&fixture->dictionary, range->last)->address,
			 first->address + 5);
}

static void test_calls_recorded_by_the_cpu_make_a_chain_but_no_edges(void **state)
{
	struct fixture *fixture = *state;

	fixture->event.format.branch_sample_type =
		PERF_SAMPLE_BRANCH_CALL_STACK | PERF_SAMPLE_BRANCH_USER;
	add(fixture, (struct sample){ .ip = at(delta, 1),
				      .branches = WORDS(at(beta, 5), at(delta, 0), 0, at(alpha, 5),
							at(beta, 0), 0) });
	assert_stack(fixture, "delta<beta<alpha<");
	assert_int_equal(rows(fixture, TABLE_EDGES)->count, 0);
}

static void test_data_addresses_are_named_and_never_kept_raw(void **state)
{
	struct fixture *fixture = *state;
	uint64_t load = PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT) | PERF_MEM_S(LVL, L2);
	uint64_t addresses[] = { (uintptr_t)&counters[3], UINT64_C(0x100000123456) };

	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
		add(fixture, (struct sample){ .ip = at(beta, 0),
					      .address = addresses[i],
					      .data_source = load,
					      .weight = 14 });
	REQUIRE(rows(fixture, TABLE_ACCESSES)->count == 2);

	const struct access_row *row = hashmap_at(rows(fixture, TABLE_ACCESSES), 0);
	const struct frame *data = dictionary_frame(&fixture->dictionary, row->data);

	assert_string_equal(name_of(fixture, row->data), "counters");
	assert_int_equal(data->address - data->start, 3 * sizeof(*counters));
	assert_true(row->source.level == LEVEL_L2 && row->latency == 14);
	assert_true(row[1].data == 0 && row[1].offset == 0x456 && row[1].space != row->space);
}

static void map(struct fixture *fixture, const char *path, uint64_t start, uint64_t size, bool code)
{
	struct sideband record = {
		.kind = SIDEBAND_MMAP,
		.pid = PID,
		.tid = PID,
		.mmap = { .start = start,
			  .size = size,
			  .offset = 0x7000,
			  .executable = code,
			  .kernel = start >> 63,
			  .path = path },
	};

	collector_add_sideband(fixture->collector, &record);
}

/* A sample with a chain is located by itself, so it tells what one without should be. */
static void test_a_span_ends_where_its_neighbours_start(void **state)
{
	struct fixture *fixture = *state;
	const uint64_t kernel = KERNEL_IP - 0x100;
	const uint64_t edges[] = { 0x11000,         0x12000,         0x13000,
				   0x14000,         0x20000,         kernel + 0x1000,
				   kernel + 0x2000, kernel + 0x3000, kernel + 0x3040 };
	struct sideband program = {
		.kind = SIDEBAND_KSYMBOL,
		.ksymbol = { .address = kernel + 0x3000, .size = 0x40, .name = "bpf_prog_1" },
	};
	size_t pairs = 0;

	map(fixture, "/a", 0x11000, 0x1000, true);
	map(fixture, "/b", 0x12000, 0x1000, true);
	map(fixture, "/c", 0x14000, 0x10000, true);
	map(fixture, "[kernel.kallsyms]_text", kernel, MIB, true);
	map(fixture, "[module]", kernel + 0x1000, 0x1000, true);
	collector_add_sideband(fixture->collector, &program);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(edges); i++) {
		/* Each edge is crossed in both directions. */
		for (uint64_t turn = 0; turn < 2; turn++) {
			uint64_t ip = edges[i / 2] - (i + turn) % 2;
			struct sample sample = {
				.ip = ip,
				.mode = ip >> 63 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER,
			};

			add(fixture, sample);
			sample.cpu = 1;
			sample.callchain = (struct words){ (const uint8_t *)&ip, 1 };
			add(fixture, sample);
		}
	}

	const struct hashmap *samples = rows(fixture, TABLE_SAMPLES);

	HASHMAP_FOREACH(const struct sample_row, row, samples) {
		assert_int_equal(row->count, 2);
		HASHMAP_FOREACH(const struct sample_row, other, samples)
			pairs += row->context.cpu < other->context.cpu &&
				 row->stack == other->stack &&
				 row->context.flags == other->context.flags;
	}
	assert_int_equal(pairs, 2 * ARRAY_SIZE(edges));
}

static void test_adjacent_data_is_told_apart(void **state)
{
	struct fixture *fixture = *state;
	static const struct {
		uint64_t address;
		const char *path;
	} accesses[] = { { 0x11fff, "/a" }, { 0x12000, "/b" }, { 0x11000, "/a" }, { 0x10fff, "" },
			 { 0x12fff, "/b" }, { 0x13000, "" },   { 0, "" },         { 1, "" } };
	size_t i = 0;

	map(fixture, "/a", 0x11000, 0x1000, false);
	map(fixture, "/b", 0x12000, 0x1000, false);
	for (size_t n = 0; n < ARRAY_SIZE(accesses); n++)
		add(fixture, (struct sample){ .ip = at(beta, 0),
					      .address = accesses[n].address,
					      .data_source = PERF_MEM_S(OP, LOAD) });
	REQUIRE(rows(fixture, TABLE_ACCESSES)->count == ARRAY_SIZE(accesses));
	HASHMAP_FOREACH(const struct access_row, row, rows(fixture, TABLE_ACCESSES)) {
		const struct dictionary *dictionary = &fixture->dictionary;
		uint32_t object = dictionary_frame(dictionary, row->data)->object;

		assert_string_equal(
			dictionary_string(dictionary, dictionary_object(dictionary, object)->path),
			accesses[i].path);
		assert_int_equal(row->offset, accesses[i].address % 0x1000);
		assert_int_equal(row->space != 0, accesses[i++].address != 0);
	}
}

static void test_latencies_add_up_past_32_bits(void **state)
{
	uint64_t count = 0, latency = 0;

	for (int i = 0; i < 6; i++)
		add(*state, (struct sample){ .ip = at(beta, 0),
					     .data_source = PERF_MEM_S(OP, LOAD),
					     .weight = i > 0 ? 3 * GIB : 5 * GIB });
	assert_int_equal(rows(*state, TABLE_ACCESSES)->count, 2);
	HASHMAP_FOREACH(const struct access_row, row, rows(*state, TABLE_ACCESSES)) {
		count += row->count;
		latency += row->latency;
	}
	assert_true(count == 6 && latency == 20 * GIB);
}

static void test_a_guest_gets_none_of_the_hosts_names(void **state)
{
	struct fixture *fixture = *state;

	add(fixture, (struct sample){ .ip = at(beta, 0),
				      .mode = PERF_RECORD_MISC_GUEST_USER,
				      .address = (uintptr_t)counters,
				      .data_source = PERF_MEM_S(OP, LOAD),
				      .branches = WORDS(at(beta, 5), at(delta, 0), 0, at(alpha, 5),
							at(beta, 0), 0) });
	assert_stack(fixture, "[guest]<");
	REQUIRE(rows(fixture, TABLE_ACCESSES)->count == 1 &&
		rows(fixture, TABLE_EDGES)->count == 1);

	const struct access_row *access = hashmap_at(rows(fixture, TABLE_ACCESSES), 0);
	const struct edge_row *edge = hashmap_at(rows(fixture, TABLE_EDGES), 0);

	assert_string_equal(name_of(fixture, access->frame), "[guest]");
	assert_true(access->data == 0 && access->space == 0);
	assert_true(edge->count == 2 && edge->from == access->frame && edge->to == access->frame);
	assert_int_equal(rows(fixture, TABLE_RANGES)->count, 0);
}

static void test_a_full_table_keeps_the_count(void **state)
{
	struct fixture *fixture = *state;
	uint64_t branches = 0, overflowed = 0;

	for (uint64_t i = 0; i < 1000; i++)
		add(fixture, (struct sample){ .ip = 0x1000 + i,
					      .cpu = i % 2,
					      .branches = WORDS(0x2000 + i, 0x3000, 0) });

	const struct total_row *total = hashmap_at(rows(fixture, TABLE_TOTALS), 0);

	HASHMAP_FOREACH(const struct edge_row, row, rows(fixture, TABLE_EDGES))
		branches += row->count;
	HASHMAP_FOREACH(const struct sample_row, row, rows(fixture, TABLE_SAMPLES))
		if (streq(name_of(fixture,
				  dictionary_stack(&fixture->dictionary, row->stack)->frame),
			  "[overflow]"))
			overflowed += row->count;
	assert_true(total->count == 1000 && total->weight == 100000 && total->lost == 0);
	assert_int_equal(branches, 1000);
	assert_in_range(overflowed, 1000 - 256, 1000 - 16);
	assert_in_range(total->overflowed, overflowed, 999);
}

/* Checks how many samples of a process kept their callers, and how many at least their leaf. */
static void assert_detail(struct fixture *fixture, uint32_t pid, uint64_t min_whole,
			  uint64_t max_whole, uint64_t leaves)
{
	const struct dictionary *dictionary = &fixture->dictionary;
	uint64_t whole = 0, named = 0;

	HASHMAP_FOREACH(const struct sample_row, row, rows(fixture, TABLE_SAMPLES)) {
		if (dictionary_task(dictionary, row->context.task)->pid != pid)
			continue;
		whole += row->end == STACK_UNCHECKED ? row->count : 0;
		if (!streq(name_of(fixture, dictionary_stack(dictionary, row->stack)->frame),
			   "[overflow]"))
			named += row->count;
	}
	assert_in_range(whole, min_whole, max_whole);
	assert_int_equal(named, leaves);
}

static void test_endless_stacks_keep_their_leaf_and_crowd_nobody_out(void **state)
{
	for (uint64_t i = 0; i < 1000; i++)
		add(*state,
		    (struct sample){ .ip = 0x1000,
				     .callchain = WORDS(PERF_CONTEXT_USER, 0x1000, 0x2000 + i) });
	add(*state, (struct sample){ .pid = PID + 1,
				     .ip = 0x1000,
				     .callchain = WORDS(PERF_CONTEXT_USER, 0x1000, 0x9000) });
	assert_detail(*state, PID, 50, 100, 1000);
	assert_detail(*state, PID + 1, 1, 1, 1);
}

static void test_weights_are_scaled_by_time_running(void **state)
{
	struct fixture *fixture = *state;

	add(fixture, (struct sample){ .ip = at(alpha, 0) });

	CLEANUP(window_freep) struct window *window = collector_take_window(fixture->collector);

	REQUIRE(window);
	window->times[0] = (struct event_times){ .enabled_nsec = 1000, .running_nsec = 250 };
	REQUIRE(window_name(window, NULL, &fixture->dictionary, &fixture->block) == 0);
	assert_int_equal(((struct total_row *)hashmap_at(rows(fixture, TABLE_TOTALS), 0))->weight,
			 400);
}

static void add_with_every_detail(struct fixture *fixture, uint64_t cgroup)
{
	add(fixture,
	    (struct sample){
		    .ip = at(delta, 0),
		    .cgroup = cgroup,
		    .callchain = WORDS(PERF_CONTEXT_USER, at(delta, 0), at(beta, 1)),
		    .branches = WORDS(at(beta, 5), at(delta, 0), 1, at(alpha, 5), at(beta, 0), 2),
		    .address = (uintptr_t)counters,
		    .data_source = PERF_MEM_S(OP, LOAD) });
}

static void exclude_vault(struct fixture *fixture, const char *path_of_cgroup_7)
{
	REQUIRE(exclusion_add_unit(&fixture->exclusion, "vault", NULL) == 0);
	collector_add_sideband(
		fixture->collector,
		&(struct sideband){ .kind = SIDEBAND_CGROUP, .cgroup = { 7, path_of_cgroup_7 } });
}

static void assert_only_counted(struct fixture *fixture)
{
	assert_stack(fixture, "[excluded]<");
	assert_int_equal(
		((const struct sample_row *)hashmap_at(rows(fixture, TABLE_SAMPLES), 0))->weight,
		100);
	assert_int_equal(rows(fixture, TABLE_EDGES)->count + rows(fixture, TABLE_RANGES)->count +
				 rows(fixture, TABLE_ACCESSES)->count +
				 rows(fixture, TABLE_INSTRUCTIONS)->count,
			 0);
}

static void test_an_excluded_sample_has_no_branches_or_accesses(void **state)
{
	exclude_vault(*state, "/system.slice/vault.service");
	add_with_every_detail(*state, 7);
	assert_only_counted(*state);
}

static void test_a_sample_of_an_unknown_cgroup_is_excluded(void **state)
{
	exclude_vault(*state, "/system.slice/web.service");
	add_with_every_detail(*state, 8);
	assert_only_counted(*state);
}

static void test_other_units_keep_their_detail(void **state)
{
	exclude_vault(*state, "/system.slice/web.service");
	add_with_every_detail(*state, 7);
	assert_stack(*state, "delta<beta<");
	assert_int_equal(rows(*state, TABLE_EDGES)->count, 2);
	assert_int_equal(rows(*state, TABLE_ACCESSES)->count, 1);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_a_chain_is_named),
		TEST(test_a_tagged_instruction_gets_no_other_functions_callers),
		TEST(test_skid_within_a_function_keeps_its_callers),
		TEST(test_a_chain_without_its_kernel_part_is_no_skid),
		TEST(test_precise_registers_are_not_unwound),
		TEST(test_branch_history_makes_edges_and_ranges_but_no_chain),
		TEST(test_calls_recorded_by_the_cpu_make_a_chain_but_no_edges),
		TEST(test_data_addresses_are_named_and_never_kept_raw),
		TEST(test_a_span_ends_where_its_neighbours_start),
		TEST(test_adjacent_data_is_told_apart),
		TEST(test_latencies_add_up_past_32_bits),
		TEST(test_a_guest_gets_none_of_the_hosts_names),
		TEST(test_an_excluded_sample_has_no_branches_or_accesses),
		TEST(test_a_sample_of_an_unknown_cgroup_is_excluded),
		TEST(test_other_units_keep_their_detail),
		TEST(test_a_full_table_keeps_the_count),
		TEST(test_endless_stacks_keep_their_leaf_and_crowd_nobody_out),
		TEST(test_weights_are_scaled_by_time_running),
	};

	if (binary_helper_requested(argc, argv))
		binary_helper_main();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
