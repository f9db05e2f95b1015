/* From IBS registers to what the store keeps, by the rules of the kernel's own driver. */
#include "record/ibs.h"

#include "record/ibs-fields.h"

/* Who answered a load that missed L2. */
static enum memory_level responder(const struct ibs_registers *registers)
{
	/* Before Zen 4, code 2 is any cache of the node: the core's own L3 is not told apart. */
	static const uint8_t before_zen4[8] = {
		[2] = LEVEL_PEER_CACHE,
		[3] = LEVEL_RAM,
		[4] = LEVEL_REMOTE_CACHE,
		[7] = LEVEL_IO,
	};
	static const uint8_t since_zen4[32] = {
		[1] = LEVEL_L3,   [2] = LEVEL_PEER_CACHE, [3] = LEVEL_RAM, [5] = LEVEL_REMOTE_CACHE,
		[6] = LEVEL_PMEM, [7] = LEVEL_IO,         [8] = LEVEL_CXL,
	};
	uint64_t code = ibs_value(registers, IBS_OP_SOURCE);

	return registers->since_zen4 ? since_zen4[code] : before_zen4[code];
}

static void set_responder(const struct ibs_registers *registers, enum memory_level level,
			  struct memory_source *source)
{
	bool near_cache = level == LEVEL_L3 || level == LEVEL_PEER_CACHE;
	bool remote = level == LEVEL_REMOTE_CACHE ||
		      (!near_cache && ibs_value(registers, IBS_OP_REMOTE_NODE));

	source->level = level == LEVEL_RAM && remote ? LEVEL_REMOTE_RAM : level;
	if (remote)
		source->distance = ibs_value(registers, IBS_OP_REMOTE_SOCKET)
					   ? DISTANCE_OTHER_SOCKET
					   : DISTANCE_OTHER_NODE;
	/* Zen 3 leaves the line's state zero, which would read as modified. */
	if (!registers->may_be_zen3 && ibs_has(registers, IBS_OP_LINE_OWNED) &&
	    !ibs_value(registers, IBS_OP_LINE_OWNED))
		source->snoop = SNOOP_HIT_MODIFIED;
}

static void set_level(const struct ibs_registers *registers, struct memory_source *source)
{
	bool knows_l2 = ibs_has(registers, IBS_OP_L2_MISS);
	enum memory_level far = source->op == MEMORY_LOAD ? responder(registers) : LEVEL_UNKNOWN;

	source->hit = true;
	source->distance = DISTANCE_SAME_NODE;
	if (ibs_value(registers, IBS_OP_UNCACHED)) {
		/* The miss bits mean nothing here. */
		source->level = far == LEVEL_IO ? LEVEL_IO : LEVEL_UNCACHED;
		source->distance = DISTANCE_UNKNOWN;
	} else if (!ibs_value(registers, IBS_OP_L1_MISS)) {
		source->level = LEVEL_L1;
	} else if (knows_l2 && !ibs_value(registers, IBS_OP_L2_MISS)) {
		source->level = LEVEL_L2;
	} else if (far != LEVEL_UNKNOWN) {
		set_responder(registers, far, source);
	} else if (ibs_value(registers, IBS_OP_NO_MISS_BUFFER)) {
		source->level = LEVEL_LFB;
	} else {
		source->level = knows_l2 ? LEVEL_L2 : LEVEL_L1;
		source->hit = false;
		source->distance = DISTANCE_UNKNOWN;
	}
}

static enum memory_tlb tlb_outcome(const struct ibs_registers *registers)
{
	if (!ibs_has(registers, IBS_OP_LINEAR) || !ibs_has(registers, IBS_OP_TLB_L1_MISS))
		return TLB_UNKNOWN;
	if (!ibs_value(registers, IBS_OP_TLB_L1_MISS))
		return TLB_L1_HIT;
	return ibs_value(registers, IBS_OP_TLB_L2_MISS) ? TLB_MISS : TLB_L2_HIT;
}

static void decode_access(const struct ibs_registers *registers, struct sample_facts *op)
{
	bool load = ibs_value(registers, IBS_OP_LOAD);
	uint64_t width = ibs_value(registers, IBS_OP_WIDTH);

	op->source.op = load ? MEMORY_LOAD : MEMORY_STORE;
	op->source.tlb = tlb_outcome(registers);
	op->source.flags = (ibs_value(registers, IBS_OP_LOCKED) ? MEMORY_LOCKED : 0) |
			   (load && ibs_value(registers, IBS_OP_STORE) ? MEMORY_UPDATE : 0);
	op->source.width = width <= UINT8_MAX ? width : 0;
	set_level(registers, &op->source);
	op->address = ibs_value(registers, IBS_OP_LINEAR);
	if (load && ibs_value(registers, IBS_OP_L1_MISS) && !ibs_value(registers, IBS_OP_UNCACHED))
		op->latency = ibs_value(registers, IBS_OP_MISS_LATENCY);
}

static __always_inline uint32_t trait_if(const struct ibs_registers *registers,
					 enum ibs_field field, enum instruction_traits trait)
{
	return ibs_value(registers, field) ? trait : 0;
}

static void decode_op(const struct ibs_registers *registers, uint64_t interrupt_ip,
		      struct sample_facts *op)
{
	uint64_t rip = ibs_value(registers, IBS_OP_RIP);

	*op = (struct sample_facts){
		.traits = INSTRUCTION_OP,
		.instruction_latency = ibs_value(registers, IBS_OP_TAG_TO_RETIRE),
		.ip = rip ?: interrupt_ip,
		.exact = rip != 0,
	};
	if (ibs_value(registers, IBS_OP_BRANCH)) {
		op->traits |= INSTRUCTION_BRANCH |
			      trait_if(registers, IBS_OP_TAKEN, INSTRUCTION_TAKEN) |
			      trait_if(registers, IBS_OP_MISPREDICTED, INSTRUCTION_MISPREDICTED) |
			      trait_if(registers, IBS_OP_RETURN, INSTRUCTION_RETURN);
		if (rip != 0 && (op->traits & INSTRUCTION_TAKEN))
			op->branch_target = ibs_value(registers, IBS_OP_BRANCH_TARGET);
	}
	if (ibs_value(registers, IBS_OP_LOAD) || ibs_value(registers, IBS_OP_STORE))
		decode_access(registers, op);
}

static struct sample_facts decode_fetch(const struct ibs_registers *registers)
{
	return (struct sample_facts){
		.ip = ibs_value(registers, IBS_FETCH_LINEAR),
		.exact = true,
		.instruction_latency = ibs_value(registers, IBS_FETCH_LATENCY),
		.traits =
			INSTRUCTION_FETCH |
			(ibs_has(registers, IBS_FETCH_CACHE_MISS) ? 0 : INSTRUCTION_CACHE_UNKNOWN) |
			trait_if(registers, IBS_FETCH_CACHE_MISS, INSTRUCTION_CACHE_MISS) |
			trait_if(registers, IBS_FETCH_TLB_L1_MISS, INSTRUCTION_TLB_L1_MISS) |
			trait_if(registers, IBS_FETCH_TLB_L2_MISS, INSTRUCTION_TLB_L2_MISS) |
			trait_if(registers, IBS_FETCH_L2_MISS, INSTRUCTION_L2_MISS) |
			trait_if(registers, IBS_FETCH_OP_CACHE_MISS, INSTRUCTION_OP_CACHE_MISS) |
			trait_if(registers, IBS_FETCH_L3_MISS, INSTRUCTION_L3_MISS),
	};
}

/* As one piece of code, which reads only the registers that this op's kind needs. */
__attribute__((flatten)) int ibs_facts(const struct ibs_model *model, const struct sample *sample,
				       struct sample_facts *ret)
{
	struct ibs_registers registers;
	int r = ibs_registers_read(model, sample->raw, &registers);

	if (r < 0)
		return r;
	if (model->kind != IBS_FETCH)
		decode_op(&registers, sample->ip, ret);
	else if (ibs_value(&registers, IBS_FETCH_LINEAR) != 0)
		*ret = decode_fetch(&registers);
	else
		return 0; /* erratum 1197 */
	return 1;
}
