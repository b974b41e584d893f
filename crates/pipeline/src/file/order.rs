//! Puts things after those that they build on.

/// The indexes `0..count`, each after all that it `needs` and otherwise in their own order.
/// Fails with a cycle, whose first index is repeated at its end.
pub(super) fn order(count: usize, needs: impl Fn(usize, usize) -> bool) -> Result<Vec<usize>, Vec<usize>> {
    let needed: Vec<Vec<usize>> =
        (0..count).map(|one| (0..count).filter(|&other| needs(one, other)).collect()).collect();
    let (mut ordered, mut is_placed) = (Vec::new(), vec![false; count]);
    for start in 0..count {
        let mut path = vec![start];
        while let Some(&last) = path.last().filter(|_| !is_placed[start]) {
            match needed[last].iter().find(|&&other| !is_placed[other]) {
                Some(other) if path.contains(other) => {
                    return Err(path.into_iter().skip_while(|step| step != other).chain([*other]).collect());
                }
                Some(&other) => path.push(other),
                None => {
                    is_placed[last] = true;
                    ordered.extend(path.pop());
                }
            }
        }
    }
    Ok(ordered)
}
