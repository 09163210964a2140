/* Stands in for the header in which Redis declares its clock. */

typedef unsigned long long monotime;
