/** Whether to check the rules for results, replaced jobs, groups, slots and closing that the product is about to get. */
export const HAS_NEW_JOBS: boolean = false;
