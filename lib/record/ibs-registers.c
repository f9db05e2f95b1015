#include "record/ibs-registers.h"

#include "record/ibs-fields.h"

/* The size must be the one that the capabilities imply, and the registers those of this sample. */
enum ibs_kind ibs_recognise(struct cursor raw, uint64_t ip)
{
	const uint32_t always = CAPS_AVAILABLE | CAPS_FETCH | CAPS_OP;
	struct cursor words = raw;
	uint32_t caps = cursor_u32(&words);
	bool fetch = words.left == ibs_record_words(IBS_FETCH, caps) * sizeof(uint64_t);
	struct ibs_model model = { .kind = fetch ? IBS_FETCH : IBS_OP };
	struct ibs_registers registers;

	if ((caps & always) != always ||
	    words.left != ibs_record_words(model.kind, caps) * sizeof(uint64_t) ||
	    ibs_registers_read(&model, raw, &registers) < 0)
		return IBS_NONE;

	enum ibs_field address = fetch ? IBS_FETCH_LINEAR : IBS_OP_RIP;
	bool sampled = ibs_value(&registers, fetch ? IBS_FETCH_ENABLED : IBS_OP_ENABLED) &&
		       ibs_value(&registers, fetch ? IBS_FETCH_VALID : IBS_OP_VALID);

	if (!sampled || (ibs_has(&registers, address) && ibs_value(&registers, address) != ip))
		return IBS_NONE;
	return model.kind;
}
