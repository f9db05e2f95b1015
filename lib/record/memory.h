/* What a sample tells of its instruction and that instruction's memory access, on any CPU. */
#pragma once

#include "record/ibs-registers.h"
#include "record/record.h"

struct sample_facts {
	/* The sample is a memory sample unless source.op is MEMORY_NONE. */
	struct memory_source source;
	uint64_t address; /* of the data, or 0 if unknown */
	uint64_t latency; /* of the access in cycles, or 0 if not reported */

	/* From an IBS raw record; `traits` is 0 for any other sample. */
	uint32_t traits; /* enum instruction_traits */
	uint32_t instruction_latency;
	uint64_t branch_target; /* of a retired, taken branch at `ip`, else 0 */

	uint64_t ip; /* the instruction that all this is about */
	bool exact;  /* false if `ip` is only where the interrupt arrived */
};

/* A perf_mem_data_src word. All zero if it names neither a load nor a store. */
struct memory_source memory_source_decode(uint64_t data_source);

/*
 * False if the sample has no facts. An IBS raw record wins over DATA_SRC, which the kernel derives
 * from it with loss. `ibs` is zeroed for an event that is not IBS.
 */
bool sample_facts(const struct ibs_model *ibs, const struct sample *sample,
		  struct sample_facts *ret);
