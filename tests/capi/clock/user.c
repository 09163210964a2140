/* Like Redis's own files, this one counts on ae.h to include monotonic.h. */

#include <ae.h>

monotime started;
