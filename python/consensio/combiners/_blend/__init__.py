from consensio.combiners._blend._combiner import Blend
