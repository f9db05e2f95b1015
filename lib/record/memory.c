#include "record/memory.h"

#include "record/ibs.h"

/* Newer than the oldest kernel headers that we build with. */
#define LVLNUM_L2_MISS_BUFFER 0x05
#define LVLNUM_UNCACHED 0x08

#define LVL_REMOTE_RAM (PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2)
#define LVL_REMOTE_CACHE (PERF_MEM_LVL_REM_CCE1 | PERF_MEM_LVL_REM_CCE2)

static enum memory_level level_from_mask(unsigned mask)
{
	static const struct {
		unsigned mask;
		enum memory_level level;
	} farthest_first[] = {
		{ PERF_MEM_LVL_UNC, LEVEL_UNCACHED },
		{ PERF_MEM_LVL_IO, LEVEL_IO },
		{ LVL_REMOTE_RAM | PERF_MEM_LVL_LOC_RAM, LEVEL_RAM },
		{ LVL_REMOTE_CACHE, LEVEL_PEER_CACHE },
		{ PERF_MEM_LVL_L3, LEVEL_L3 },
		{ PERF_MEM_LVL_L2, LEVEL_L2 },
		{ PERF_MEM_LVL_LFB, LEVEL_LFB },
		{ PERF_MEM_LVL_L1, LEVEL_L1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(farthest_first); i++)
		if (mask & farthest_first[i].mask)
			return farthest_first[i].level;
	return LEVEL_UNKNOWN;
}

/* The kind of memory, wherever it is. */
static enum memory_level medium(union perf_mem_data_src word)
{
	static const uint8_t numbered[16] = {
		[PERF_MEM_LVLNUM_L1] = LEVEL_L1,     [PERF_MEM_LVLNUM_L2] = LEVEL_L2,
		[PERF_MEM_LVLNUM_L3] = LEVEL_L3,     [LVLNUM_L2_MISS_BUFFER] = LEVEL_LFB,
		[LVLNUM_UNCACHED] = LEVEL_UNCACHED,  [PERF_MEM_LVLNUM_CXL] = LEVEL_CXL,
		[PERF_MEM_LVLNUM_IO] = LEVEL_IO,     [PERF_MEM_LVLNUM_ANY_CACHE] = LEVEL_PEER_CACHE,
		[PERF_MEM_LVLNUM_LFB] = LEVEL_LFB,   [PERF_MEM_LVLNUM_RAM] = LEVEL_RAM,
		[PERF_MEM_LVLNUM_PMEM] = LEVEL_PMEM,
	};

	/* Intel's driver numbers one kind of remote RAM as L3. */
	if (numbered[word.mem_lvl_num] == LEVEL_UNKNOWN || (word.mem_lvl & LVL_REMOTE_RAM))
		return level_from_mask(word.mem_lvl);
	return numbered[word.mem_lvl_num];
}

static enum memory_distance distance(union perf_mem_data_src word, bool from_ibs)
{
	switch (word.mem_hops) {
	case PERF_MEM_HOPS_0:
		return DISTANCE_SAME_NODE;
	case PERF_MEM_HOPS_1:
		return DISTANCE_OTHER_NODE;
	case PERF_MEM_HOPS_2:
		return DISTANCE_OTHER_SOCKET;
	case PERF_MEM_HOPS_3:
		return DISTANCE_OTHER_BOARD;
	default:
		break;
	}
	/* To IBS, a cache one hop away is another core complex of the same node. */
	if ((word.mem_lvl & PERF_MEM_LVL_REM_CCE1) && !word.mem_remote &&
	    (from_ibs || (word.mem_lvl & PERF_MEM_LVL_L3)))
		return DISTANCE_SAME_NODE;
	if (word.mem_remote || (word.mem_lvl & (LVL_REMOTE_RAM | LVL_REMOTE_CACHE)))
		return DISTANCE_OTHER_NODE;
	return DISTANCE_SAME_NODE;
}

static void set_level(union perf_mem_data_src word, bool from_ibs, struct memory_source *source)
{
	enum memory_level level = medium(word);
	bool missed = (word.mem_lvl & PERF_MEM_LVL_MISS) && !(word.mem_lvl & PERF_MEM_LVL_HIT);

	source->level = level;
	source->hit = level != LEVEL_UNKNOWN && !missed;
	/* Arm SPE can tell that an access left the socket without telling what served it. */
	if ((!source->hit || level == LEVEL_UNCACHED) && !word.mem_remote)
		return;
	source->distance = distance(word, from_ibs);
	if (!source->hit)
		return;

	bool cache = level == LEVEL_L1 || level == LEVEL_L2 || level == LEVEL_L3 ||
		     level == LEVEL_PEER_CACHE;
	bool remote = source->distance != DISTANCE_SAME_NODE;

	if (level == LEVEL_RAM && remote)
		source->level = LEVEL_REMOTE_RAM;
	else if (cache && (remote || word.mem_remote))
		source->level = remote ? LEVEL_REMOTE_CACHE : LEVEL_PEER_CACHE;
}

static enum memory_tlb tlb_outcome(unsigned tlb)
{
	if (tlb & PERF_MEM_TLB_MISS)
		return TLB_MISS;
	if (!(tlb & PERF_MEM_TLB_HIT))
		return TLB_UNKNOWN;
	switch (tlb & (PERF_MEM_TLB_L1 | PERF_MEM_TLB_L2)) {
	case PERF_MEM_TLB_L1:
		return TLB_L1_HIT;
	case PERF_MEM_TLB_L2:
		return TLB_L2_HIT;
	default:
		return TLB_HIT;
	}
}

static enum memory_snoop snoop_outcome(union perf_mem_data_src word)
{
	if (word.mem_snoop & PERF_MEM_SNOOP_HITM)
		return SNOOP_HIT_MODIFIED;
	if (word.mem_snoopx & PERF_MEM_SNOOPX_FWD)
		return SNOOP_FORWARDED;
	if (word.mem_snoopx & PERF_MEM_SNOOPX_PEER)
		return SNOOP_PEER;
	if (word.mem_snoop & PERF_MEM_SNOOP_HIT)
		return SNOOP_HIT;
	if (word.mem_snoop & PERF_MEM_SNOOP_MISS)
		return SNOOP_MISS;
	return word.mem_snoop & PERF_MEM_SNOOP_NONE ? SNOOP_NONE : SNOOP_UNKNOWN;
}

static struct memory_source decode_source(uint64_t data_source, bool from_ibs)
{
	union perf_mem_data_src word = { .val = data_source };
	struct memory_source source = { 0 };

	if (!(word.mem_op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE)))
		return source;
	source.op = word.mem_op & PERF_MEM_OP_LOAD ? MEMORY_LOAD : MEMORY_STORE;
	source.tlb = tlb_outcome(word.mem_dtlb);
	source.snoop = snoop_outcome(word);
	source.flags = word.mem_lock & PERF_MEM_LOCK_LOCKED ? MEMORY_LOCKED : 0;
	set_level(word, from_ibs, &source);
	return source;
}

struct memory_source memory_source_decode(uint64_t data_source)
{
	return decode_source(data_source, false);
}

static bool source_facts(const struct sample *sample, bool from_ibs, struct sample_facts *ret)
{
	struct memory_source source = decode_source(sample->data_source, from_ibs);

	if (source.op == MEMORY_NONE)
		return false;
	*ret = (struct sample_facts){
		.source = source,
		.address = sample->address,
		.latency = sample->weight,
		.ip = sample->ip,
		.exact = sample->exact,
	};
	return true;
}

bool sample_facts(const struct ibs_model *ibs, const struct sample *sample,
		  struct sample_facts *ret)
{
	if (ibs->kind == IBS_NONE)
		return sample->data_source != 0 && source_facts(sample, false, ret);

	struct ibs_model model = *ibs;

	if (model.kind == IBS_UNDESCRIBED)
		model.kind = ibs_recognise(sample->raw, sample->ip);

	int r = model.kind != IBS_NONE ? ibs_facts(&model, sample, ret) : -ENODATA;

	return r < 0 ? source_facts(sample, true, ret) : r;
}
