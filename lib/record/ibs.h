/* What AMD's Instruction-Based Sampling tells of one op or one fetch. */
#pragma once

#include "record/memory.h"

/*
 * `model` is of an op or a fetch. A field that its valid bit or an erratum disowns is zero. Gives
 * 1, or 0 if the record tells nothing, or -EBADMSG if it is too short.
 */
int ibs_facts(const struct ibs_model *model, const struct sample *sample, struct sample_facts *ret);
