/* IBS registers and data source words: published values first, then the valid bits and errata. */
#include "capture-writer.h"
#include "check.h"
#include "record/ibs-fields.h"
#include "record/memory.h"

#define ZEN2_CAPS 0x3ff
#define ZEN4_CAPS 0xbff
#define INTERRUPT_IP 0x7777

static const struct ibs_model zen2 = { IBS_OP, 0x17, 0x31 };
static const struct ibs_model milan = { IBS_OP, 0x19, 0x01 };
static const struct ibs_model vermeer = { IBS_OP, 0x19, 0x21 };
static const struct ibs_model zen4 = { IBS_OP, 0x19, 0x11 };

/* Op registers: control, RIP, DATA, DATA2, DATA3, linear and physical address, branch target. */
static struct sample_facts facts_of(struct ibs_model model, uint32_t caps, const void *registers,
				    size_t size)
{
	CLEANUP(buffer_deinit) struct buffer raw = { 0 };
	struct sample_facts facts = { 0 };

	put_u32(&raw, caps);
	buffer_append(&raw, registers, size);

	/* With a data source, a store to L1, which the raw record must override. */
	struct sample sample = { .ip = INTERRUPT_IP,
				 .data_source = 0x229080144,
				 .raw = cursor_make(raw.data, raw.size) };

	sample_facts(&model, &sample, &facts);
	return facts;
}

static struct sample_facts fetch_of(struct ibs_model model, uint32_t caps, uint64_t control,
				    uint64_t address)
{
	model.kind = IBS_FETCH;
	return facts_of(model, caps, WORDS(control, address, 0, 0));
}

static struct memory_source source_of(struct ibs_model model, uint32_t caps, uint64_t data2,
				      uint64_t data3)
{
	return facts_of(model, caps, WORDS(0, 1, 0, data2, data3, 0, 0, 0)).source;
}

#define assert_source(got, ...)                                               \
	do {                                                                  \
		struct memory_source got_ = (got), wanted_ = { __VA_ARGS__ }; \
		assert_memory_equal(&got_, &wanted_, sizeof(got_));           \
	} while (0)

/* The fields after `op`, `level`, `hit` and `tlb`. */
#define NEAR(snoop, width) snoop, DISTANCE_SAME_NODE, false, width
#define NOWHERE(width) SNOOP_UNKNOWN, DISTANCE_UNKNOWN, false, width

static void test_published_ops(UNUSED void **state)
{
	/* A Genoa record from the blog post "AMD IBS" of 2025-05-07. */
	struct sample_facts facts =
		facts_of(zen4, ZEN4_CAPS,
			 WORDS(0x5410007f424, 0xffffffff81143526, 0x4f70200, 0x23, 0x1dc14d700a1,
			       0xffff899f7c3b5784, 0x11f7c3b5784, 0xffffffff81143534));

	assert_source(facts.source, MEMORY_LOAD, LEVEL_RAM, true, TLB_L1_HIT,
		      NEAR(SNOOP_UNKNOWN, 4));
	assert_true(facts.exact && facts.ip == 0xffffffff81143526 &&
		    facts.address == 0xffff899f7c3b5784);
	assert_true(facts.latency == 476 && facts.instruction_latency == 1271);
	assert_true(facts.traits == INSTRUCTION_OP && facts.branch_target == 0);

	/* rd_ibs_data.sh in github.com/patinnc/60secs: no access, and stale registers. */
	facts = facts_of(zen2, ZEN2_CAPS,
			 WORDS(0x5300067248, 0x7fffecd43aef, 0x10000070002, 0x22, 0, 0x7fffeccb7e10,
			       1, 0x7fffecd43aef));
	assert_true(facts.source.op == MEMORY_NONE && facts.address == 0 &&
		    facts.branch_target == 0);
	assert_true(facts.traits == INSTRUCTION_OP && facts.instruction_latency == 7);

	/* Linux commit 291dcb98d7ee, by Kim Phillips. */
	facts = facts_of(zen2, ZEN2_CAPS,
			 WORDS(0x9e009e8968, 0x56016b2ea73d, 0xb0002, 2, 0xc60002, 0x7f133c319ce0,
			       0x270485ce0, 0));
	assert_source(facts.source, MEMORY_STORE, LEVEL_L1, true, TLB_L1_HIT,
		      NEAR(SNOOP_UNKNOWN, 4));
	assert_true(facts.address == 0x7f133c319ce0 && facts.instruction_latency == 11);

	/* Ravi Bangoria's "perf script ibs: Support new IBS bits in raw trace dump", v5. */
	facts = facts_of(zen4, ZEN4_CAPS,
			 WORDS(0x4500070008, 1, 0x710002, 2, 0x681d1700a1, 0, 0, 0));
	assert_source(facts.source, MEMORY_LOAD, LEVEL_PEER_CACHE, true, TLB_L1_HIT,
		      NEAR(SNOOP_HIT_MODIFIED, 8));
	assert_true(facts.latency == 104 && facts.instruction_latency == 113);

	/* Linux's perf-amd-ibs.txt. DATA2 says remote DRAM, but is valid only for loads. */
	facts = facts_of(zen4, ZEN4_CAPS,
			 WORDS(0x2c30006186a, 0xffffffff8204aea7, 0x10002550001, 0x13, 0x31960092,
			       0xff110008a5398920, 0x8a5398920, 0));
	assert_source(facts.source, MEMORY_STORE, LEVEL_L2, false, TLB_L1_HIT, NOWHERE(32));
	assert_true(facts.address == 0xff110008a5398920 && facts.latency == 0 &&
		    facts.instruction_latency == 597);
}

/* From the second, third and fourth of the sources above. */
static void test_published_fetches(UNUSED void **state)
{
	struct sample_facts facts = fetch_of(zen2, ZEN2_CAPS, 0x000700be088e088e, 0xdee91a);

	assert_true(facts.traits == INSTRUCTION_FETCH && facts.instruction_latency == 190);
	assert_true(facts.ip == 0xdee91a && facts.source.op == MEMORY_NONE);
	facts = fetch_of(zen2, ZEN2_CAPS, 0x02170007ffffffff, 0x56016b2ead40);
	assert_true(facts.traits == INSTRUCTION_FETCH && facts.instruction_latency == 7);
	facts = fetch_of(zen4, ZEN4_CAPS, 0x3c1f00c700080008, 1);
	assert_int_equal(facts.instruction_latency, 199);
	assert_int_equal(facts.traits, INSTRUCTION_FETCH | INSTRUCTION_CACHE_MISS |
					       INSTRUCTION_L2_MISS | INSTRUCTION_L3_MISS |
					       INSTRUCTION_OP_CACHE_MISS);
}

static void test_fetch_validity(UNUSED void **state)
{
	assert_int_equal(fetch_of(milan, ZEN2_CAPS, 0x3c1f00c700080008, 1).traits,
			 INSTRUCTION_FETCH | INSTRUCTION_CACHE_UNKNOWN | INSTRUCTION_L2_MISS);
	assert_int_equal(fetch_of(zen2, ZEN2_CAPS, 0x0583000000000000, 1).traits,
			 INSTRUCTION_FETCH | INSTRUCTION_TLB_L1_MISS | INSTRUCTION_TLB_L2_MISS);
	assert_int_equal(fetch_of(milan, ZEN2_CAPS, 0x000700be088e088e, 0).traits, 0);
}

static void test_branches_and_rip(UNUSED void **state)
{
	struct sample_facts facts =
		facts_of(zen4, ZEN4_CAPS, WORDS(0, 0x10, 0x3c00000000, 0, 0, 0, 0, 0x20));

	assert_int_equal(facts.traits, INSTRUCTION_OP | INSTRUCTION_BRANCH | INSTRUCTION_TAKEN |
					       INSTRUCTION_MISPREDICTED | INSTRUCTION_RETURN);
	assert_int_equal(facts.branch_target, 0x20);
	facts = facts_of(zen4, ZEN4_CAPS, WORDS(0, 0x10, 0x2000000000, 0, 0, 0, 0, 0x20));
	assert_true(facts.traits == (INSTRUCTION_OP | INSTRUCTION_BRANCH) &&
		    facts.branch_target == 0);
	facts = facts_of(zen4, ZEN4_CAPS, WORDS(0, 0x10, 0x1c00000000, 0, 0, 0, 0, 0x20));
	assert_true(facts.traits == INSTRUCTION_OP && facts.branch_target == 0);
	facts = facts_of(zen4, ZEN4_CAPS, WORDS(0, 0x10, 0x6800000000, 0, 0, 0, 0, 0x20));
	assert_true(!facts.exact && facts.ip == INTERRUPT_IP && facts.branch_target == 0);

	/* Too short to be IBS, so the data source stands. */
	assert_int_equal(facts_of(zen4, ZEN4_CAPS, WORDS(0, 0x10)).source.op, MEMORY_STORE);
}

static void test_generations(UNUSED void **state)
{
	const uint64_t missed = 0x100081, no_buffer = 1 << 16, prefetch = 1 << 21;

	assert_int_equal(source_of(zen4, ZEN4_CAPS, 1, missed).level, LEVEL_L3);
	assert_false(source_of(zen2, ZEN2_CAPS, 1, missed).hit);
	assert_int_equal(source_of(zen2, ZEN2_CAPS, 4, missed).level, LEVEL_REMOTE_CACHE);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 5, missed).level, LEVEL_REMOTE_CACHE);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 6, missed).level, LEVEL_PMEM);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0x40, missed).level, LEVEL_CXL);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0x13, missed).level, LEVEL_REMOTE_RAM);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0x213, missed).distance, DISTANCE_OTHER_NODE);
	assert_int_equal(source_of(zen4, 0x10bff, 0x213, missed).distance, DISTANCE_OTHER_SOCKET);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 3, 0x4001).level, LEVEL_UNCACHED);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 7, 0x4001).level, LEVEL_IO);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 3, 0x81).level, LEVEL_L2);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0, 0x8001).flags, MEMORY_LOCKED);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0, 0x3).flags, MEMORY_UPDATE);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0, 0x2).flags, 0);

	assert_int_equal(source_of(zen2, ZEN2_CAPS, 2, missed).snoop, SNOOP_HIT_MODIFIED);
	assert_int_equal(source_of(zen2, ZEN2_CAPS, 0x22, missed).snoop, SNOOP_UNKNOWN);
	assert_int_equal(source_of(vermeer, ZEN2_CAPS, 2, missed).snoop, SNOOP_UNKNOWN);

	/* Erratum 1293. */
	assert_int_equal(source_of(vermeer, ZEN2_CAPS, 3, missed | no_buffer).level, LEVEL_RAM);
	assert_int_equal(source_of(milan, ZEN2_CAPS, 3, missed | no_buffer).level, LEVEL_LFB);
	assert_source(source_of(milan, ZEN2_CAPS, 3, 0x81 | prefetch), MEMORY_LOAD, LEVEL_L1, false,
		      TLB_UNKNOWN, NOWHERE(0));

	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0, 0x20005).tlb, TLB_L2_HIT);
	assert_int_equal(source_of(zen4, ZEN4_CAPS, 0, 0x2000d).tlb, TLB_MISS);
	assert_int_equal(source_of(zen4, 0x81bff, 0, 0x2000d).tlb, TLB_UNKNOWN);
}

/* Valid until the next call. */
static struct ibs_registers registers_of(struct ibs_model model, enum ibs_kind kind, uint32_t caps,
					 const void *words, size_t size)
{
	static uint8_t raw[128];
	struct ibs_registers registers;

	model.kind = kind;
	REQUIRE(sizeof(caps) + size <= sizeof(raw));
	memcpy(mempcpy(raw, &caps, sizeof(caps)), words, size);
	REQUIRE(ibs_registers_read(&model, cursor_make(raw, sizeof(caps) + size), &registers) == 0);
	return registers;
}

static void test_page_sizes(UNUSED void **state)
{
	static const uint64_t usual[] = { 4 * KIB, 2 * MIB, GIB, 0 };
	static const uint64_t erratum_1347[] = { 4 * KIB, 16 * KIB, 2 * MIB, GIB };
	const struct ibs_model zen5 = { IBS_OP, 0x1a, 0x02 }, unknown = { 0 };

	for (uint64_t code = 0; code < 4; code++) {
		const uint64_t fetch[4] = { UINT64_C(1) << 52 | code << 53 };
		const uint64_t op[8] = { [4] = 1 << 18 | code << 4 };
		struct ibs_registers registers;

		registers = registers_of(vermeer, IBS_FETCH, ZEN2_CAPS, fetch, sizeof(fetch));
		assert_int_equal(ibs_value(&registers, IBS_FETCH_PAGE_SIZE), usual[code]);
		registers = registers_of(milan, IBS_FETCH, ZEN2_CAPS, fetch, sizeof(fetch));
		assert_int_equal(ibs_value(&registers, IBS_FETCH_PAGE_SIZE), erratum_1347[code]);
		registers = registers_of(unknown, IBS_FETCH, ZEN2_CAPS, fetch, sizeof(fetch));
		assert_false(ibs_has(&registers, IBS_FETCH_PAGE_SIZE));
		registers = registers_of(zen5, IBS_OP, 0x81bff, op, sizeof(op));
		assert_int_equal(ibs_value(&registers, IBS_OP_PAGE_SIZE), usual[code]);
		assert_false(ibs_has(&registers, IBS_OP_TLB_L1_HIT_2M));
		registers = registers_of(zen4, IBS_OP, ZEN4_CAPS, op, sizeof(op));
		assert_false(ibs_has(&registers, IBS_OP_PAGE_SIZE));
	}
}

/* Without a description the record must prove to be IBS, and any erratum may apply. */
static void test_undescribed(UNUSED void **state)
{
	const struct ibs_model any = { IBS_UNDESCRIBED, 0, 0 };
	const uint64_t sampled = 0x60000, ip = INTERRUPT_IP, missed = 0x100081;
	struct sample_facts facts =
		facts_of(any, ZEN4_CAPS, WORDS(sampled, ip, 0, 2, missed, 0, 0, 0));

	assert_true(facts.source.level == LEVEL_PEER_CACHE &&
		    facts.source.snoop == SNOOP_HIT_MODIFIED);
	facts = facts_of(any, ZEN2_CAPS, WORDS(sampled, ip, 0, 2, missed, 0, 0, 0));
	assert_true(facts.source.level == LEVEL_PEER_CACHE && facts.source.snoop == SNOOP_UNKNOWN);
	facts = facts_of(any, ZEN2_CAPS, WORDS(sampled, ip, 0, 3, missed | 1 << 16, 0, 0, 0));
	assert_int_equal(facts.source.level, LEVEL_LFB);
	facts = facts_of(any, ZEN2_CAPS, WORDS(0x000f00be088e088e, ip, 0, 0));
	assert_int_equal(facts.traits, INSTRUCTION_FETCH | INSTRUCTION_CACHE_UNKNOWN);
	facts = facts_of(any, ZEN2_CAPS, WORDS(sampled, 1, UINT64_C(1) << 38, 0, 0, 0, 0, 0));
	assert_true(facts.traits == INSTRUCTION_OP && !facts.exact);

	/* Another address, no valid bit, another size, and no capabilities. */
	assert_int_equal(facts_of(any, ZEN4_CAPS, WORDS(sampled, 1, 0, 0, 0, 0, 0, 0)).traits, 0);
	assert_int_equal(facts_of(any, ZEN4_CAPS, WORDS(0, ip, 0, 0, 0, 0, 0, 0)).traits, 0);
	assert_int_equal(facts_of(any, ZEN4_CAPS, WORDS(sampled, ip, 0, 0, 0, 0, 0, 0, 0)).traits,
			 0);
	assert_int_equal(facts_of(any, 0x20, WORDS(sampled, ip, 0, 0, 0, 0, 0, 0)).traits, 0);
}

/* Words that Linux derives from IBS, as its perf-mem.txt and public recordings show them. */
static void test_published_data_sources(UNUSED void **state)
{
	static const struct {
		uint64_t word;
		uint8_t op, level, tlb, snoop;
	} cases[] = {
		{ 0x229080142, MEMORY_LOAD, LEVEL_L1, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x229080144, MEMORY_STORE, LEVEL_L1, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x205080142, MEMORY_LOAD, LEVEL_L1, TLB_UNKNOWN, SNOOP_UNKNOWN },
		{ 0x205080144, MEMORY_STORE, LEVEL_L1, TLB_UNKNOWN, SNOOP_UNKNOWN },
		{ 0x1e05080021, MEMORY_NONE, LEVEL_UNKNOWN, TLB_UNKNOWN, SNOOP_UNKNOWN },
		{ 0x1e29080024, MEMORY_STORE, LEVEL_UNKNOWN, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x429080442, MEMORY_LOAD, LEVEL_L2, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x629080842, MEMORY_LOAD, LEVEL_L3, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x629800842, MEMORY_LOAD, LEVEL_L3, TLB_L1_HIT, SNOOP_HIT_MODIFIED },
		{ 0x81629808842, MEMORY_LOAD, LEVEL_PEER_CACHE, TLB_L1_HIT, SNOOP_HIT_MODIFIED },
		{ 0x81649808842, MEMORY_LOAD, LEVEL_PEER_CACHE, TLB_L2_HIT, SNOOP_HIT_MODIFIED },
		{ 0x83649808042, MEMORY_LOAD, LEVEL_PEER_CACHE, TLB_L2_HIT, SNOOP_HIT_MODIFIED },
		{ 0x1a29081042, MEMORY_LOAD, LEVEL_RAM, TLB_L1_HIT, SNOOP_UNKNOWN },
		{ 0x1a49081042, MEMORY_LOAD, LEVEL_RAM, TLB_L2_HIT, SNOOP_UNKNOWN },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		bool hit = cases[i].level != LEVEL_UNKNOWN;

		assert_source(memory_source_decode(cases[i].word), cases[i].op, cases[i].level, hit,
			      cases[i].tlb, cases[i].snoop,
			      hit ? DISTANCE_SAME_NODE : DISTANCE_UNKNOWN, false, 0);
	}
}

#define LOAD_HIT (PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, HIT))
#define REMOTE PERF_MEM_S(REMOTE, REMOTE)

static void test_data_source_dialects(UNUSED void **state)
{
	static const struct {
		uint64_t word;
		uint8_t intel, amd;
	} cases[] = {
		{ LOAD_HIT | PERF_MEM_S(LVLNUM, RAM) | REMOTE, LEVEL_REMOTE_RAM, LEVEL_REMOTE_RAM },
		{ LOAD_HIT | PERF_MEM_S(LVL, REM_RAM1) | PERF_MEM_S(LVLNUM, L3) | REMOTE,
		  LEVEL_REMOTE_RAM, LEVEL_REMOTE_RAM },
		{ LOAD_HIT | PERF_MEM_S(LVLNUM, ANY_CACHE) | REMOTE, LEVEL_REMOTE_CACHE,
		  LEVEL_REMOTE_CACHE },
		{ LOAD_HIT | PERF_MEM_S(LVL, REM_CCE1), LEVEL_REMOTE_CACHE, LEVEL_PEER_CACHE },
		{ LOAD_HIT | PERF_MEM_S(LVL, REM_CCE1) | PERF_MEM_S(LVLNUM, L3) | REMOTE,
		  LEVEL_REMOTE_CACHE, LEVEL_REMOTE_CACHE },
		{ LOAD_HIT | PERF_MEM_S(LVL, REM_CCE2), LEVEL_REMOTE_CACHE, LEVEL_REMOTE_CACHE },
		{ LOAD_HIT | PERF_MEM_S(LVL, UNC) | PERF_MEM_S(LVLNUM, NA), LEVEL_UNCACHED,
		  LEVEL_UNCACHED },
		{ PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVLNUM, CXL), LEVEL_CXL, LEVEL_CXL },
	};
	struct sample_facts facts;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sample sample = { .data_source = cases[i].word, .weight = 90, .address = 8 };

		assert_int_equal(memory_source_decode(cases[i].word).level, cases[i].intel);
		REQUIRE(sample_facts(&zen4, &sample, &facts));
		assert_true(facts.source.level == cases[i].amd && facts.source.hit);
		assert_true(facts.latency == 90 && facts.address == 8 && facts.traits == 0);
	}
	assert_source(memory_source_decode(PERF_MEM_S(OP, LOAD) | PERF_MEM_S(LVL, L3) |
					   PERF_MEM_S(LVL, MISS) | PERF_MEM_S(TLB, HIT) |
					   PERF_MEM_S(TLB, L1) | PERF_MEM_S(TLB, L2)),
		      MEMORY_LOAD, LEVEL_L3, false, TLB_HIT, NOWHERE(0));
	assert_false(sample_facts(&zen4, &(struct sample){ .data_source = 0x5080021 }, &facts));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_published_ops),
		cmocka_unit_test(test_published_fetches),
		cmocka_unit_test(test_fetch_validity),
		cmocka_unit_test(test_branches_and_rip),
		cmocka_unit_test(test_generations),
		cmocka_unit_test(test_page_sizes),
		cmocka_unit_test(test_undescribed),
		cmocka_unit_test(test_published_data_sources),
		cmocka_unit_test(test_data_source_dialects),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
