#include "record/ibs-registers.h"

#include "record/ibs-fields.h"
#include "record/record.h"

enum capability {
	CAPS_AVAILABLE = 1 << 0,
	CAPS_FETCH = 1 << 1,
	CAPS_OP = 1 << 2,
	CAPS_BRANCH_TARGET = 1 << 5,
	CAPS_RIP_CHECK = 1 << 7,
	CAPS_FETCH_EXTENDED = 1 << 9,
	CAPS_DATA4 = 1 << 10,
	CAPS_ZEN4 = 1 << 11,
	CAPS_REMOTE_SOCKET = 1 << 16,
	CAPS_PAGE_SIZE = 1 << 19,
};

static uint32_t when(bool holds, uint32_t conditions)
{
	return holds ? conditions : 0;
}

static uint32_t op_conditions(const struct ibs_registers *registers, uint32_t caps, bool errata)
{
	bool physical = ibs_bits(registers, IBS_OP_PHYSICAL_VALID);
	bool garbled = errata && (ibs_bits(registers, IBS_OP_NO_MISS_BUFFER) ||
				  ibs_bits(registers, IBS_OP_PREFETCH));
	uint64_t source = ibs_bits(registers, IBS_OP_SOURCE);

	return when(caps & CAPS_BRANCH_TARGET, IF_LAST_REGISTER) |
	       when(!(caps & CAPS_RIP_CHECK) || !ibs_bits(registers, IBS_OP_RIP_INVALID), IF_RIP) |
	       when(ibs_bits(registers, IBS_OP_BRANCH), IF_BRANCH) |
	       when(ibs_bits(registers, IBS_OP_LINEAR_VALID), IF_LINEAR) |
	       when(physical, IF_PHYSICAL | IF_TLB) |
	       (caps & CAPS_PAGE_SIZE ? IF_PAGE_SIZE : IF_TLB | IF_TLB_HITS) |
	       when(source == 2 || (registers->since_zen4 && (source == 1 || source == 5)),
		    IF_LINE_STATE) |
	       when(caps & CAPS_REMOTE_SOCKET, IF_SOCKET) | when(!garbled, NO_ERRATUM_1293);
}

static uint32_t fetch_conditions(const struct ibs_registers *registers, uint32_t caps, bool errata,
				 bool known_model)
{
	return when(caps & CAPS_FETCH_EXTENDED, IF_LAST_REGISTER) |
	       when(ibs_bits(registers, IBS_FETCH_PHYSICAL_VALID), IF_PHYSICAL) |
	       when(ibs_bits(registers, IBS_FETCH_COMPLETED), IF_COMPLETED) |
	       when(known_model || !errata, IF_PAGE_SIZE) |
	       when(!errata, NO_ERRATUM_1238 | NO_ERRATUM_1347);
}

static size_t record_words(enum ibs_kind kind, uint32_t caps)
{
	if (kind == IBS_FETCH)
		return FETCH_EXTENDED + !!(caps & CAPS_FETCH_EXTENDED);
	return TARGET + !!(caps & CAPS_BRANCH_TARGET) + !!(caps & CAPS_DATA4);
}

int ibs_registers_read(const struct ibs_model *model, struct cursor raw, struct ibs_registers *ret)
{
	uint32_t caps = cursor_u32(&raw);
	size_t count = record_words(model->kind, caps);
	struct words words = { cursor_take_array(&raw, count, sizeof(uint64_t)), count };
	bool known = model->family != 0;
	/* Only the first models of Zen 3 have the errata. */
	bool errata = known ? model->family == 0x19 && model->model <= 0x0f : !(caps & CAPS_ZEN4);

	if (raw.failed)
		return -EBADMSG;
#pragma GCC unroll 9
	for (size_t i = 0; i < IBS_REGISTERS_MAX; i++)
		ret->words[i] = i < count ? words_at(words, i) : 0;
	ret->since_zen4 = caps & CAPS_ZEN4;
	ret->may_be_zen3 =
		errata || (model->family == 0x19 && model->model >= 0x20 && model->model <= 0x5f);
	ret->holds = when(ret->since_zen4, IF_ZEN4) |
		     (model->kind == IBS_FETCH ? fetch_conditions(ret, caps, errata, known)
					       : op_conditions(ret, caps, errata));
	return 0;
}

/* The size must be the one that the capabilities imply, and the registers those of this sample. */
enum ibs_kind ibs_recognise(struct cursor raw, uint64_t ip)
{
	const uint32_t always = CAPS_AVAILABLE | CAPS_FETCH | CAPS_OP;
	struct cursor words = raw;
	uint32_t caps = cursor_u32(&words);
	bool fetch = words.left == record_words(IBS_FETCH, caps) * sizeof(uint64_t);
	struct ibs_model model = { .kind = fetch ? IBS_FETCH : IBS_OP };
	struct ibs_registers registers;

	if ((caps & always) != always ||
	    words.left != record_words(model.kind, caps) * sizeof(uint64_t) ||
	    ibs_registers_read(&model, raw, &registers) < 0)
		return IBS_NONE;

	enum ibs_field address = fetch ? IBS_FETCH_LINEAR : IBS_OP_RIP;
	bool sampled = ibs_value(&registers, fetch ? IBS_FETCH_ENABLED : IBS_OP_ENABLED) &&
		       ibs_value(&registers, fetch ? IBS_FETCH_VALID : IBS_OP_VALID);

	if (!sampled || (ibs_has(&registers, address) && ibs_value(&registers, address) != ip))
		return IBS_NONE;
	return model.kind;
}
